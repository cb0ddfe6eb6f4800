"""Revoking fine-tuned memory with process sidecars. docs/methods.md gives the notation."""
