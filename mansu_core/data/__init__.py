"""Rows, the readers that make them from files, and the prompts and tokens that they become. It needs no torch."""
