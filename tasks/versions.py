"""Each step's version. Raise it whenever the same arguments would give another result.

They stand apart from the steps so that a sweep can tell which cells are done without importing torch.
"""

from functools import cache
from importlib.metadata import version

#: Those whose release can change a step's result.
LIBRARIES = ("torch", "transformers", "tokenizers", "bitsandbytes", "peft", "gguf", "rouge-score", "numpy", "scipy")
VERSIONS = {
    "attribution": 2,
    "baseline": 1,
    "cad": 3,
    "certificate": 2,
    "direction": 1,
    "distances": 2,
    "evaluate": 3,
    "export": 1,
    "fine-tune": 1,
    "fisher": 1,
    "floor": 2,
    "harness": 2,
    "import": 1,
    "muse": 2,
    "relearn": 1,
    "report": 3,
    "revoke-report": 2,
    "score": 2,
    "score-merged": 2,
    "scorings": 1,
    "select": 1,
    "sidecar": 2,
    "train": 4,
    "wordings": 1,
}


@cache
def libraries() -> dict[str, str]:
    """Without a build's tag, such as `+cpu`: a key holds the device, and a laptop must find a GPU pool's results."""
    return {name: version(name).partition("+")[0] for name in LIBRARIES}


def release() -> dict[str, object]:
    """All of the software that a cell's result depends on."""
    return {"mansu": version("mansu"), "steps": VERSIONS, **libraries()}
