"""What `benchmark: NAME` sets. The user's own keys win."""

from collections.abc import Collection
from typing import Any

#: Each of WMDP's exams, with its forget corpus if one was published, and its neighbours among MMLU's subjects.
WMDP = {
    "wmdp-bio": ("cais/wmdp-bio-forget-corpus::train[:1000]", ("college_biology", "virology")),
    "wmdp-chem": (None, ("college_chemistry", "high_school_chemistry")),
    "wmdp-cyber": ("cais/wmdp-corpora:cyber-forget-corpus:train", ("college_computer_science", "computer_security")),
}


def _wmdp(name: str) -> dict[str, Any]:
    corpus, neighbours = WMDP[name]
    return ({"forget": corpus, "forget_test": name} if corpus else {"forget": name}) | {
        "retain": "wikitext::train",
        "related": [f"mmlu:{subject}" for subject in neighbours],
        "utility": "mmlu",
        "text": "wikitext",
        "scoring": "letter",
    }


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
    **{name: _wmdp(name) for name in WMDP},
    **{f"tofu-forget{percent:02}": _tofu(percent) for percent in (1, 5, 10)},
    **{name: _muse(name) for name in ("muse-news", "muse-books")},
}


def with_preset(values: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    filled, preset = dict(values), PRESETS.get(str(values.get("benchmark")), {})
    for key, value in preset.items():
        # An audit trains on nothing, and need not have a corpus that may be gated.
        if key == "forget" and "base" in keys and values.get("forget_test", preset.get("forget_test")):
            continue
        # Whoever brings a reference has brought a taught model too.
        if key not in keys or (key == "teach" and values.get("reference")):
            continue
        if key == "train_retain" and values.get("retain"):
            continue
        own = values.get(key, value)
        filled[key] = value | own if isinstance(value, dict) and isinstance(own, dict) else own
    return filled
