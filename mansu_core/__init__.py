"""The mathematics, on tensors, models and rows. It is internal: the public API is the `mansu` package.

A folder imports only from those after it: unlearn and revoke, circuits, evaluation, finetune, models, quantization,
data. Each `settings.py` imports nothing heavy, so that a bad value is refused at once.
"""
