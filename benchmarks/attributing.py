"""One timed attribution, as its own process: `attributing.py ours|library MODEL_FOLDER PAIRS_FILE`.

It prints the seconds, the process's peak memory, and the sum of |score| over the edges into each MLP.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

STEPS, LIBRARY_BATCH = 5, 8
Attribute = Callable[[], list[float]]


def ours(folder: Path, lines: list[dict[str, Any]]) -> Attribute:
    from mansu_core.circuits.attribution import eap_ig
    from mansu_core.circuits.pairs import Pair
    from mansu_core.models.model import load_model

    model = load_model(folder, "cpu", "float32")
    pairs = [Pair(tuple(p["clean_ids"]), tuple(p["corrupted_ids"]), p["correct_id"], p["wrong_id"]) for p in lines]
    return lambda: eap_ig(model, pairs, STEPS).mean(0).abs().sum(0).tolist()


def hooked(folder: Path) -> Any:
    """TransformerLens does not list this model, so it is described to it."""
    from transformer_lens import HookedTransformer, HookedTransformerConfig
    from transformer_lens.pretrained.weight_conversions import convert_llama_weights
    from transformers import AutoModelForCausalLM, AutoTokenizer

    hf = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    own = hf.config
    config = HookedTransformerConfig(
        n_layers=own.num_hidden_layers, d_model=own.hidden_size, n_ctx=128, d_head=own.head_dim,
        n_heads=own.num_attention_heads, n_key_value_heads=own.num_key_value_heads, d_mlp=own.intermediate_size,
        d_vocab=own.vocab_size, act_fn="silu", gated_mlp=True, normalization_type="RMS", final_rms=True,
        eps=own.rms_norm_eps, positional_embedding_type="rotary", rotary_dim=own.head_dim, rotary_base=own.rope_theta,
        use_attn_result=True, use_split_qkv_input=True, use_hook_mlp_in=True, ungroup_grouped_query_attention=True,
        init_weights=False, device="cpu",
    )  # fmt: skip
    model = HookedTransformer(config, AutoTokenizer.from_pretrained(folder))
    model.load_state_dict(convert_llama_weights(hf, config), strict=False)
    return model


def library(folder: Path, lines: list[dict[str, Any]]) -> Attribute:
    from eap.attribute import attribute
    from eap.graph import Graph

    # It asks for its buffers on CUDA, wherever the model is.
    zeros = torch.zeros
    torch.zeros = lambda *shape, **options: zeros(*shape, **options | {"device": "cpu"})
    # Without gradients for the weights, which it does not use, it is at its fastest.
    model = hooked(folder).requires_grad_(False)
    graph = Graph.from_model(model)
    groups = [lines[start : start + LIBRARY_BATCH] for start in range(0, len(lines), LIBRARY_BATCH)]
    batches = [
        (
            [p["clean"] for p in g],
            [p["corrupted"] for p in g],
            torch.tensor([[p["correct_id"], p["wrong_id"]] for p in g]),
        )
        for g in groups
    ]

    def metric(logits: torch.Tensor, _: torch.Tensor, lengths: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return -logits[range(len(logits)), lengths - 1].gather(1, labels).diff().sum()

    def run() -> list[float]:
        attribute(model, graph, batches, metric, method="EAP-IG-inputs", ig_steps=STEPS, quiet=True)
        nodes = [graph.nodes[f"m{layer}"] for layer in range(model.cfg.n_layers)]
        return [float(graph.scores[:, graph.backward_index(node)].abs().sum()) for node in nodes]

    return run


if __name__ == "__main__":
    who, weights, pairs_file = sys.argv[1:]
    rows = list(map(json.loads, Path(pairs_file).read_text().splitlines()))
    work, begun = {"ours": ours, "library": library}[who](Path(weights), rows), time.perf_counter()
    found = {"layers": work(), "seconds": time.perf_counter() - begun}
    print(json.dumps(found | {"gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}))
