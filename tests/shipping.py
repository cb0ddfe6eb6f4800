"""Tiny models in the forms in which people ship them."""

import json
import shutil
from copy import deepcopy
from unittest import mock

import gguf
import torch
from helpers import ARCHITECTURES, GROUPED, save_tiny
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

LINEAR = {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4}
EXTENDED = LINEAR | {"original_max_position_embeddings": 24}
GEMMA = {"num_hidden_layers": 6, "sliding_window": 9, "query_pre_attn_scalar": 16}
GEMMA_3 = GEMMA | {"rope_parameters": {"full_attention": LINEAR, "sliding_attention": {"rope_type": "default"}}}
#: Models with settings that transformers does not read back from a GGUF file.
SCALED = {
    "gemma3": ("gemma3", GEMMA_3),
    "gemma3-text": ("gemma3_text", GEMMA_3),
    "gemma2": ("gemma2", GEMMA | {"final_logit_softcapping": 3.0, "attn_logit_softcapping": 2.0}),
    "linear": ("llama", {"rope_parameters": LINEAR}),
    "yarn": ("llama", {"rope_parameters": EXTENDED | {"rope_type": "yarn"}}),
    "llama3": (
        "llama",
        {"rope_parameters": EXTENDED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    ),
}


def write_gguf(folder, path, kind="F32"):
    """A Llama or a Gemma with a byte-level BPE tokenizer, whole, as llama.cpp serves it."""
    config, tokenizer = AutoConfig.from_pretrained(folder).get_text_config(), AutoTokenizer.from_pretrained(folder)
    model, gemma = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), "gemma" in config.model_type
    writer = gguf.GGUFWriter(path, architecture := config.model_type.removesuffix("_text"))
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    write_rope(writer, config, model)
    if gemma:
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
        writer.add_sliding_window(config.sliding_window)
    if architecture == "gemma2":
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping)
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    writer.add_vocab_size(config.vocab_size)
    writer.add_file_type(0)

    known = {number: token for token, number in tokenizer.get_vocab().items()}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([known.get(n, f"[PAD{n}]") for n in range(config.vocab_size)])
    writer.add_token_types([3 if n in tokenizer.all_special_ids else 1 for n in range(config.vocab_size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        name = name.replace("language_model.", "")
        if "vision_tower" in name or "multi_modal" in name:
            continue
        if gemma:
            tensor = tensor + name.endswith("norm.weight")
        elif ".q_proj." in name or ".k_proj." in name:
            # llama.cpp rotates neighbouring features together, and transformers those half a head apart.
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        form = gguf.GGMLQuantizationType[kind if "_proj." in name else "F32"]
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(tensor.detach().numpy(), form), raw_dtype=form
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_rope(writer, config, model):
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def save_scaled(name, folder):
    """One of `SCALED`."""
    kind, changes = SCALED[name]
    with mock.patch.dict(ARCHITECTURES, {kind: GROUPED | deepcopy(changes)}):
        return save_tiny(kind, folder, torch.float32)


def save_adapter(base, folder, **options):
    """Returns the model with the adapter in place, not merged."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = get_peft_model(model, LoraConfig(**{"r": 4, "target_modules": "all-linear"} | options)).eval()
    for parameter in (each for each in model.parameters() if each.requires_grad):
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def save_bitsandbytes(base, folder, **options):
    from transformers import BitsAndBytesConfig

    model = AutoModelForCausalLM.from_pretrained(
        base, quantization_config=BitsAndBytesConfig(**options), device_map="cpu"
    )
    model.save_pretrained(folder)
    return model


def save_compressed(base, folder):
    """In the packed 4-bit layout that llm-compressor writes for GPTQ and AWQ. Returns the weights it holds."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    model, expected = AutoModelForCausalLM.from_pretrained(base), {}
    weights = {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": True}
    config = QuantizationConfig(config_groups={"all": {"targets": ["Linear"], "weights": weights}}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for name, module in model.named_modules():
        if hasattr(module, "weight_scale"):
            groups = module.weight.data.unflatten(1, (-1, 32))
            module.weight_scale.data.copy_(groups.abs().amax(2) / 7)
            scale = module.weight_scale.data[..., None]
            expected[f"{name}.weight"] = ((groups / scale).round() * scale).flatten(1)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return expected


def save_packed(base, folder, method):
    """In GPTQ's or AWQ's own layout, eight weights to an integer. Returns the weights that it holds."""

    def pack(codes, order=tuple(range(8))):
        whole = (codes.long().unflatten(-1, (-1, 8))[..., order] << 4 * torch.arange(8)).sum(-1)
        return ((whole + 2**31) % 2**32 - 2**31).int()

    tensors, expected = load_file(shutil.copytree(base, folder) / "model.safetensors"), {}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        groups = tensors.pop(name).float().T.unflatten(0, (-1, 32))
        scales = (groups.abs().amax(1) / 7).half()
        steps, zeros = (groups / scales[:, None]).round(), torch.full(scales.shape, 8)
        expected[name], codes = (steps * scales[:, None]).flatten(0, 1).T, steps.flatten(0, 1) + 8
        if method == "gptq":
            parts = {
                "qweight": pack(codes.T).T,
                "qzeros": pack(zeros - 1),
                "g_idx": torch.arange(len(codes)).int() // 32,
            }
        else:
            parts = {"qweight": pack(codes, order := (0, 2, 4, 6, 1, 3, 5, 7)), "qzeros": pack(zeros, order)}
        tensors |= {
            name.replace("weight", key): each.contiguous() for key, each in (parts | {"scales": scales}).items()
        }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": method, "bits": 4, "group_size": 32}
    (folder / "config.json").write_text(json.dumps(config))
    return expected
