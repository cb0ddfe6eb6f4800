"""The mathematics, on tensors, models and rows. It is internal: the public API is the `mansu` package.

A folder imports only from those after it: unlearn and revoke, circuits, evaluation, finetune, models, quantization,
data. The modules that hold settings import nothing heavy, so that a bad value is refused at once.
"""
