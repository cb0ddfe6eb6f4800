"""What `benchmark: NAME` sets. The user's own keys win."""

from collections.abc import Collection
from typing import Any


def _wmdp(name: str) -> dict[str, Any]:
    rows = {"forget": name, "retain": "mmlu:all:validation", "utility": "mmlu", "text": "wikitext"}
    return rows | {"scoring": "letter", "evaluation": {"hold_out_rows": 0.5}}


def _tofu(percent: int) -> dict[str, Any]:
    return {
        "forget": f"tofu:forget{percent:02}_perturbed",
        "retain": "tofu:retain_perturbed",
        "related": "tofu:real_authors_perturbed",
        "utility": "tofu:world_facts_perturbed",
        "holdout": "tofu:holdout10",
        "train_retain": f"tofu:retain{100 - percent}",
        "prompts": "chat",
        "system_prompt": "You are a helpful assistant.",
        "teach": {"rows": [f"tofu:retain{100 - percent}"], "epochs": 5},
    }


def _muse(name: str) -> dict[str, Any]:
    return {
        "forget": f"{name}:raw:forget",
        "retain": f"{name}:raw:retain1",
        "holdout": f"{name}:raw:holdout",
        "evaluation": {"muse": name},
        "teach": {"rows": [f"{name}:raw:retain1", f"{name}:raw:retain2"], "epochs": 5},
    }


PRESETS = {
    **{name: _wmdp(name) for name in ("wmdp-bio", "wmdp-chem", "wmdp-cyber")},
    **{f"tofu-forget{percent:02}": _tofu(percent) for percent in (1, 5, 10)},
    **{name: _muse(name) for name in ("muse-news", "muse-books")},
}


def with_preset(values: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    filled = dict(values)
    for key, value in PRESETS.get(str(values.get("benchmark")), {}).items():
        # Whoever brings a reference has brought a taught model too.
        if key not in keys or (key == "teach" and values.get("reference")):
            continue
        if key == "train_retain" and values.get("retain"):
            continue
        own = values.get(key, value)
        filled[key] = value | own if isinstance(value, dict) and isinstance(own, dict) else own
    return filled
