"""Whether a model has forgotten: test items, scores, attacks, metrics with their bounds, and the verdict."""
