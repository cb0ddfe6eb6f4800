"""Revoking fine-tuned memory with process sidecars. docs/revoke.md gives the notation."""
