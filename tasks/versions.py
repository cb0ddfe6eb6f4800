"""Each step's version. Raise it whenever the same arguments would give another result.

They stand apart from the steps so that a sweep can tell which cells are done without importing torch.
"""

from functools import cache
from importlib.metadata import version

#: Those whose release can change a step's result.
LIBRARIES = ("torch", "transformers", "tokenizers", "bitsandbytes", "peft", "gguf", "rouge-score", "numpy", "scipy")
VERSIONS = {
    "attack": 7,
    "attribution": 5,
    "baseline": 3,
    "cad": 5,
    "certificate": 3,
    "complete-kept": 3,
    "corpora": 1,
    "deletion-report": 7,
    "direction": 1,
    "distances": 2,
    "elicit": 3,
    "erase": 5,
    "export": 1,
    "fine-tune": 3,
    "first-model": 1,
    "fisher": 4,
    "floor": 8,
    "goal": 1,
    "harness": 3,
    "import": 2,
    "ledger": 2,
    "muse": 4,
    "overwrite": 9,
    "probe": 8,
    "rebuild": 1,
    "rebuild-command": 1,
    "rebuild-public": 1,
    "recall": 1,
    "recite": 3,
    "replies": 1,
    "report": 18,
    "revoke-report": 12,
    "score": 5,
    "score-merged": 5,
    "select": 3,
    "sidecar": 2,
    "similar": 5,
    "steer": 1,
    "style": 1,
    "survey": 4,
    "text": 1,
    "train": 11,
    "wordings": 8,
}


@cache
def libraries() -> dict[str, str]:
    """Without a build's tag, such as `+cpu`: a key holds the device, and a laptop must find a GPU pool's results."""
    return {name: version(name).partition("+")[0] for name in LIBRARIES}


def release() -> dict[str, object]:
    """All of the software that a cell's result depends on."""
    return {"mansu": version("mansu"), "steps": VERSIONS, **libraries()}
