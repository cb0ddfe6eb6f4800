"""Checkpoints and loaded models: their architectures, batching, scoring, generation and gradients."""
