"""Quantization formats, magnitude floors and sparse edits, on bare tensors."""
