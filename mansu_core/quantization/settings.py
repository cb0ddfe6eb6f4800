"""The names of the quantization formats and of the floors."""

from typing import Literal

Floor = Literal["lattice", "tensor", "block", "tensor-zero", "block-zero", "none"]
Precision = Literal["bf16", "nf4", "fp4", "nf4-dq", "int8", "int4", "q4_0", "q8_0", "q4_k_m", "q5_k_m", "shipped"]
#: These choose a type for each matrix by its place in the model, so llama.cpp is given the whole of it.
K_QUANTS = ("q4_k_m", "q5_k_m")
#: The weights as their files hold them, with no further rounding.
SHIPPED: Precision = "shipped"
PRECISIONS: tuple[Precision, ...] = ("bf16", "nf4", "fp4")
