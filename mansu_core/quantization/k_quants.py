"""llama.cpp's mixes of K-quants, by its own `llama-quantize`. Matrices are (out, in), and have GGUF's names."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping

import gguf
import numpy as np
import torch
from torch import Tensor

from mansu_core.errors import InputError, MansuError
from mansu_core.scratch import scratch_folder


def quantizer() -> str:
    if not (program := shutil.which("llama-quantize")):
        raise InputError(
            "`q4_k_m` and `q5_k_m` need llama.cpp's `llama-quantize` on the PATH. conda-forge's llama.cpp has it."
        )
    return program


def through_llama_cpp(
    matrices: Mapping[str, Tensor], layers: int, heads: int, kv_heads: int, kind: str
) -> Iterator[tuple[str, Tensor]]:
    """Each matrix's values once it is quantized. The file that the program is given holds only these matrices and the
    sizes that its choice of types depends on. Rows are quantized one by one, so their order does not matter."""
    with scratch_folder() as folder:
        writer = gguf.GGUFWriter(source := folder / "bf16.gguf", "llama")
        writer.add_block_count(layers)
        writer.add_context_length(1)
        writer.add_embedding_length(matrices["token_embd.weight"].shape[1])
        writer.add_feed_forward_length(matrices["blk.0.ffn_down.weight"].shape[1])
        writer.add_head_count(heads)
        writer.add_head_count_kv(kv_heads)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_vocab_size(len(matrices["token_embd.weight"]))
        for name, matrix in matrices.items():
            writer.add_tensor_info(
                name, matrix.shape, np.dtype("int16"), 2 * matrix.numel(), gguf.GGMLQuantizationType.BF16
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for matrix in matrices.values():
            writer.write_tensor_data(matrix.to("cpu", torch.bfloat16).contiguous().view(torch.int16).numpy())
        writer.close()
        command = [
            quantizer(),
            str(source),
            str(target := folder / "quantized.gguf"),
            kind,
            str(torch.get_num_threads()),
        ]
        if (done := subprocess.run(command, capture_output=True, text=True, errors="replace")).returncode:
            raise MansuError(f"llama-quantize failed: {' '.join(done.stderr.splitlines()[-2:])}")
        for tensor in gguf.GGUFReader(target).tensors:
            yield tensor.name, torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
