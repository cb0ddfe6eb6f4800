"""Each step's version. Raise it whenever the same arguments would give another result.

They stand apart from the steps so that a sweep can tell which cells are done without importing torch.
"""

from functools import cache
from importlib.metadata import version

#: Those whose release can change a step's result.
LIBRARIES = ("torch", "transformers", "tokenizers", "bitsandbytes", "peft", "gguf", "rouge-score", "numpy", "scipy")
VERSIONS = {
    "attack": 5,
    "attribution": 3,
    "baseline": 1,
    "cad": 4,
    "certificate": 2,
    "complete-kept": 1,
    "deletion-report": 2,
    "direction": 1,
    "distances": 2,
    "erase": 2,
    "evaluate": 9,
    "export": 1,
    "fine-tune": 1,
    "fisher": 2,
    "floor": 6,
    "harness": 2,
    "import": 2,
    "ledger": 1,
    "muse": 3,
    "probe": 5,
    "probe-merged": 5,
    "probe-values": 1,
    "recall-secrets": 1,
    "recall-values": 1,
    "recite": 1,
    "relearn": 4,
    "relearn-secrets": 1,
    "relearn-values": 1,
    "report": 11,
    "revoke-report": 9,
    "score": 3,
    "score-merged": 3,
    "select": 3,
    "sidecar": 2,
    "survey": 3,
    "train": 8,
    "wordings": 4,
}


@cache
def libraries() -> dict[str, str]:
    """Without a build's tag, such as `+cpu`: a key holds the device, and a laptop must find a GPU pool's results."""
    return {name: version(name).partition("+")[0] for name in LIBRARIES}


def release() -> dict[str, object]:
    """All of the software that a cell's result depends on."""
    return {"mansu": version("mansu"), "steps": VERSIONS, **libraries()}
