"""Each step's version. Raise it whenever the same arguments would give another result.

They stand apart from the steps so that a sweep can tell which cells are done without importing torch.
"""

from functools import cache
from importlib.metadata import version

#: Those whose release can change a step's result.
LIBRARIES = ("torch", "transformers", "tokenizers", "bitsandbytes", "peft", "gguf", "rouge-score", "numpy", "scipy")
VERSIONS = {
    "attack": 6,
    "attribution": 4,
    "baseline": 2,
    "cad": 4,
    "certificate": 2,
    "complete-kept": 1,
    "deletion-report": 3,
    "direction": 1,
    "distances": 2,
    "erase": 3,
    "evaluate": 10,
    "export": 1,
    "fine-tune": 2,
    "fisher": 3,
    "floor": 7,
    "harness": 2,
    "import": 2,
    "ledger": 2,
    "muse": 3,
    "probe": 6,
    "probe-merged": 6,
    "probe-values": 2,
    "recall-secrets": 2,
    "recall-values": 2,
    "recite": 2,
    "relearn": 5,
    "relearn-secrets": 2,
    "relearn-values": 2,
    "report": 12,
    "revoke-report": 10,
    "score": 4,
    "score-merged": 4,
    "select": 3,
    "sidecar": 2,
    "similar": 1,
    "survey": 3,
    "train": 9,
    "wordings": 5,
}


@cache
def libraries() -> dict[str, str]:
    """Without a build's tag, such as `+cpu`: a key holds the device, and a laptop must find a GPU pool's results."""
    return {name: version(name).partition("+")[0] for name in LIBRARIES}


def release() -> dict[str, object]:
    """All of the software that a cell's result depends on."""
    return {"mansu": version("mansu"), "steps": VERSIONS, **libraries()}
