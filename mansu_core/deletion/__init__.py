"""Deletion requests: people in a table of records, the text that taught their values, the edit and its test."""
