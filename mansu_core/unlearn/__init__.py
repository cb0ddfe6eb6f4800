"""The unlearning methods, the one training loop that runs them, and the selection of a checkpoint."""
