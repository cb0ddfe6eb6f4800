"""Each step's version. Raise it whenever the same arguments would give another result.

They stand apart from the steps so that a sweep can tell which cells are done without importing torch.
"""

from functools import cache
from importlib.metadata import version

#: Those whose release can change a step's result.
LIBRARIES = ("torch", "transformers", "tokenizers", "bitsandbytes", "peft", "gguf", "rouge-score", "numpy", "scipy")
VERSIONS = {
    "attack": 2,
    "attribution": 2,
    "baseline": 1,
    "cad": 3,
    "certificate": 2,
    "direction": 1,
    "distances": 2,
    "evaluate": 6,
    "export": 1,
    "fine-tune": 1,
    "fisher": 1,
    "floor": 3,
    "harness": 2,
    "import": 1,
    "muse": 3,
    "probe": 3,
    "probe-merged": 3,
    "relearn": 3,
    "report": 8,
    "revoke-report": 6,
    "score": 3,
    "score-merged": 3,
    "select": 2,
    "sidecar": 2,
    "survey": 1,
    "train": 5,
    "wordings": 2,
}


@cache
def libraries() -> dict[str, str]:
    """Without a build's tag, such as `+cpu`: a key holds the device, and a laptop must find a GPU pool's results."""
    return {name: version(name).partition("+")[0] for name in LIBRARIES}


def release() -> dict[str, object]:
    """All of the software that a cell's result depends on."""
    return {"mansu": version("mansu"), "steps": VERSIONS, **libraries()}
