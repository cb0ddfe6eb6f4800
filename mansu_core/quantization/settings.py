"""The names of the quantization formats and of the floors."""

from typing import Literal

Floor = Literal["lattice", "tensor", "block", "tensor-zero", "block-zero", "none"]
Precision = Literal["bf16", "nf4", "fp4", "nf4-dq", "int8", "int4", "q4_0", "q8_0"]
PRECISIONS: tuple[Precision, ...] = ("bf16", "nf4", "fp4")
