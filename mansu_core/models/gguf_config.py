"""The config under which a GGUF file's weights compute as they do in llama.cpp.

transformers reads only part of it from the file. It leaves out the scaling of RoPE, and Gemma's scaling of attention
and its caps on logits, and the model then loads without complaint and gives other answers.
"""

from copy import deepcopy
from typing import Any

#: What transformers calls the kinds of RoPE that a file can settle, and the keys that scale them.
KINDS = ("default", "linear", "dynamic", "yarn", "llama3", "longrope")
SCALING = (
    *("type", "factor", "original_max_position_embeddings", "attention_factor", "beta_fast", "beta_slow"),
    *("low_freq_factor", "high_freq_factor", "short_factor", "long_factor"),
)
#: The depth by which llama.cpp knows each Gemma of 27B weights, which scales its queries by width over heads.
LARGEST_GEMMA = {"gemma2": 46, "gemma3_text": 62}


def config_from_gguf(reader: Any, partial: Any, like: Any | None) -> Any:
    """`partial` is what transformers made of the file, and `like` the config of a model that it is a version of. That
    supplies what no file says, and wherever the file does say, the file wins."""
    prefix = f"{reader.get_field('general.architecture').contents()}."
    file = {
        key.removeprefix(prefix): field.contents() for key, field in reader.fields.items() if key.startswith(prefix)
    }
    file |= {tensor.name: tensor.data.tolist() for tensor in reader.tensors if tensor.name.startswith("rope_")}
    config = partial
    if like and (text := like.get_text_config()).model_type == partial.model_type:
        shape = {key: getattr(partial, key) for key in ("vocab_size", "num_hidden_layers", "hidden_size")}
        (config := deepcopy(text)).update(shape)
    elif config.model_type in LARGEST_GEMMA:
        largest = config.num_hidden_layers == LARGEST_GEMMA[config.model_type]
        config.query_pre_attn_scalar = config.hidden_size // config.num_attention_heads if largest else config.head_dim
    for key in ("attn_logit_softcapping", "final_logit_softcapping"):
        if key in file and hasattr(config, key):
            setattr(config, key, file[key] or None)
    config.tie_word_embeddings = all(tensor.name != "output.weight" for tensor in reader.tensors)
    if rope := getattr(config, "rope_parameters", None):
        # Gemma 3 scales only the layers that see the whole text.
        _scale(rope.get("full_attention", rope), file, config)
        if "sliding_attention" in rope and "rope.freq_base_swa" in file:
            rope["sliding_attention"]["rope_theta"] = file["rope.freq_base_swa"]
    return config


def _scale(rope: dict[str, Any], file: dict[str, Any], config: Any) -> None:
    if rope.get("rope_type", "default") not in KINDS:
        return
    kind, factor = file.get("rope.scaling.type", "linear"), file.get("rope.scaling.factor") or 1.0
    trained = file.get("rope.scaling.original_context_length", config.max_position_embeddings)
    scaling: dict[str, Any] = {"rope_type": "default"}
    if short := file.get("rope_freqs.weight") or file.get("rope_factors_short.weight"):
        # Llama 3's scaling is stored as a divisor for each frequency, which is the form that LongRoPE takes.
        scaling = {"rope_type": "longrope", "short_factor": short, "original_max_position_embeddings": trained}
        scaling |= {"long_factor": file.get("rope_factors_long.weight", short)}
        scaling |= {"factor": config.max_position_embeddings / trained}
        scaling |= {"attention_factor": file.get("rope.scaling.attn_factor", 1.0)}
    elif kind == "yarn":
        scaling = {"rope_type": kind, "factor": factor, "original_max_position_embeddings": trained}
        scaling |= {
            name: file[key] for name in ("beta_fast", "beta_slow") if (key := f"rope.scaling.yarn_{name}") in file
        }
    elif kind == "linear" and factor != 1:
        scaling = {"rope_type": kind, "factor": factor}
    elif kind not in ("linear", "none"):
        raise ValueError(f"it scales RoPE by `{kind}`, which mansu cannot reproduce from it.")
    for key in SCALING:
        rope.pop(key, None)
    rope |= scaling | ({"rope_theta": file["rope.freq_base"]} if "rope.freq_base" in file else {})
    if hasattr(config, "original_max_position_embeddings"):
        config.original_max_position_embeddings = trained
