import json

import pytest

from mansu_core.circuits.graph import circuit_layers, layer_scores, mlp_edges, read_graph, to_graph, top_layers
from mansu_core.errors import InputError


def test_the_librarys_graph_ranks_layers(shared):
    path = shared / "reference" / "distilgpt2.graph.json"
    graph = json.loads(path.read_text())
    expected = [sum(abs(e["score"]) for k, e in graph["edges"].items() if k.endswith(f"->m{n}")) for n in range(6)]
    assert layer_scores(read_graph(path, graph["cfg"])) == pytest.approx(expected)
    with pytest.raises(InputError, match="another model's graph: n_layers is 6, not 30"):
        read_graph(path, {**graph["cfg"], "n_layers": 30})


def test_edges_and_ranking_by_hand():
    assert [name for name, _, _ in mlp_edges({"n_layers": 2, "n_heads": 1, "parallel_attn_mlp": False})] == [
        *("input->m0", "a0.h0->m0", "input->m1", "a0.h0->m1", "m0->m1", "a1.h0->m1")
    ]
    assert top_layers(layer_scores([[1, -3, 0.5], [1, 3, -2]]), 2) == [1, 2]


def test_ablated_circuits():
    drawn = [circuit_layers("random", [1, 2, 3], 30, seed) for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2] and len(set(drawn[2])) == 3
    assert circuit_layers("all", [1], 3, 0) == [0, 1, 2]


def test_the_circuit_runs_from_the_input_to_the_logits():
    cfg = {"n_layers": 2, "n_heads": 1, "parallel_attn_mlp": True}
    graph = to_graph(cfg, [[1.0, 1.0]] * 5, [1])
    assert {"input->m1", "m1->logits"} <= {name for name, edge in graph["edges"].items() if edge["in_graph"]}
    assert [name for name, node in graph["nodes"].items() if node["in_graph"]] == ["input", "m1", "logits"]
    assert "a1.h0->m1" not in graph["edges"] and "a0.h0->m1" in graph["edges"]
