"""The mathematics on tensors, models and rows. Internal: the public API is the `mansu` package."""
