"""The EAP-IG library's graph JSON, read and written. Scores are (sources, layers), as in `attribution`."""

import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mansu_core.data.reading.files import read_text
from mansu_core.data.reading.nested import parse_json
from mansu_core.errors import InputError


def source_names(layers: int, heads: int) -> list[str]:
    return ["input", *(name for n in range(layers) for name in (*(f"a{n}.h{h}" for h in range(heads)), f"m{n}"))]


def mlp_edges(cfg: dict[str, Any]) -> Iterator[tuple[str, int, int]]:
    """The name, source index and destination layer of every edge that enters an MLP."""
    layers, heads = cfg["n_layers"], cfg["n_heads"]
    names = source_names(layers, heads)
    for layer in range(layers):
        for source in range((layer + 1) * (heads + 1) - heads * cfg["parallel_attn_mlp"]):
            yield f"{names[source]}->m{layer}", source, layer


def graph_config(config: Any, parallel: bool = False) -> dict[str, Any]:
    return {
        "n_layers": config.num_hidden_layers,
        "n_heads": config.num_attention_heads,
        "parallel_attn_mlp": parallel,
        "d_model": config.hidden_size,
    }


def to_graph(cfg: dict[str, Any], scores: Sequence[Sequence[float]], circuit: Sequence[int]) -> dict[str, Any]:
    """Edges into attention and the logits are not scored. They are left out, which the library reads as zero, but for
    those from the circuit to the logits, without which its `prune` would leave nothing."""
    layers, heads = cfg["n_layers"], cfg["n_heads"]
    members = {"input", "logits", *(f"m{layer}" for layer in circuit)}
    return {
        "cfg": cfg,
        "nodes": {name: {"in_graph": name in members} for name in [*source_names(layers, heads), "logits"]},
        "edges": {
            name: {"score": scores[source][layer], "in_graph": layer in circuit}
            for name, source, layer in mlp_edges(cfg)
        }
        | {f"m{layer}->logits": {"score": 0.0, "in_graph": True} for layer in circuit},
    }


def read_graph(path: Path, cfg: dict[str, Any]) -> list[list[float]]:
    layers, heads = cfg["n_layers"], cfg["n_heads"]
    scores = [[0.0] * layers for _ in source_names(layers, heads)]
    try:
        graph = parse_json(read_text(path))
        for name in ("n_layers", "n_heads", "d_model"):
            if graph["cfg"][name] != cfg[name]:
                raise InputError(f"{path} is another model's graph: {name} is {graph['cfg'][name]}, not {cfg[name]}.")
        for name, source, layer in mlp_edges(cfg):
            scores[source][layer] = float(graph["edges"][name]["score"])
    except KeyError as error:
        raise InputError(f"{path} is not an EAP-IG graph: it lacks {error}.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is not an EAP-IG graph: {error}.") from None
    if not 0 < sum(layer_scores(scores)) < math.inf:
        raise InputError(f"{path} has no usable scores on its MLP edges: they are all zero, or not finite.")
    return scores


def layer_scores(scores: Sequence[Sequence[float]], outgoing: bool = False) -> list[float]:
    """An MLP ranks by the sum of |score| over its incoming edges. Its `outgoing` ones show instead where a subject is
    put together."""
    if outgoing:
        stride = (len(scores) - 1) // len(scores[0])
        return [sum(map(abs, row)) for row in scores[stride::stride]]
    return [sum(map(abs, column)) for column in zip(*scores, strict=True)]


def top_layers(by_layer: Sequence[float], count: int) -> list[int]:
    return sorted(sorted(range(len(by_layer)), key=lambda layer: -by_layer[layer])[:count])


def circuit_layers(choice: str, attributed: list[int], depth: int, seed: int) -> list[int]:
    if choice == "random":
        return sorted(random.Random(seed).sample(range(depth), len(attributed)))
    return list(range(depth)) if choice == "all" else attributed
