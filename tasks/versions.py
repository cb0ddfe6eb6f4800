"""Each step's version. Raise it whenever the same arguments would give another result.

They stand apart from the steps so that a sweep can tell which cells are done without importing torch.
"""

VERSIONS = {
    "attribution": 1,
    "baseline": 1,
    "cad": 2,
    "certificate": 2,
    "direction": 1,
    "distances": 1,
    "evaluate": 2,
    "export": 1,
    "fine-tune": 1,
    "fisher": 1,
    "floor": 2,
    "harness": 2,
    "import": 1,
    "muse": 2,
    "relearn": 1,
    "report": 2,
    "revoke-report": 2,
    "score": 1,
    "score-merged": 2,
    "scorings": 1,
    "select": 1,
    "sidecar": 1,
    "train": 3,
    "wordings": 1,
}
