"""The one hash by which files, rows, steps and cells are named."""

import hashlib
import json
from io import BufferedIOBase
from pathlib import Path
from typing import Any


def sha256(content: bytes | memoryview | Path | BufferedIOBase) -> str:
    if isinstance(content, Path):
        with content.open("rb") as file:
            return sha256(file)
    if isinstance(content, bytes | memoryview):
        return hashlib.sha256(content).hexdigest()
    return hashlib.file_digest(content, "sha256").hexdigest()


def to_json(value: Any) -> bytes:
    """Equal values give equal bytes."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
