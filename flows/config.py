"""The keys that every job has. Each job adds its own in `jobs/NAME/config.py`."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mansu_core.evaluation.settings import Access
from mansu_core.settings import Settings


def _location(value: Any) -> Any:
    return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value


Location = Annotated[str, BeforeValidator(_location), Field(min_length=1)]


def _one_or_more(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


#: A set of rows: one source, or a list of them.
Sources = Annotated[Location | Annotated[tuple[Location, ...], Field(min_length=1)], BeforeValidator(_one_or_more)]
#: The sets of rows. Each may have several sources, so its flag may be repeated.
SETS = ("forget", "forget_test", "retain", "related", "utility", "holdout")


#: The `out` of a run that writes no output folder.
NO_OUTPUT = "-"
DEVICE = r"^(auto|cpu|cuda(:\d+)?)$"


def each_source(sources: str | Sequence[str] | None) -> Sequence[str]:
    return (sources,) if isinstance(sources, str) else sources or ()


def default_store() -> str:
    return os.path.expanduser(os.environ.get("MANSU_STORE") or "~/.mansu/store")


def store_url(given: str | os.PathLike[str] | None) -> str:
    """A folder is made absolute, since a worker starts somewhere else."""
    url = os.path.expanduser(given) if given else default_store()
    return url if "://" in url else os.path.abspath(url)


class JobConfig(Settings):
    """The keys that every job has."""

    schema_version: Literal[1] = 1
    out: Location
    store: Location = Field(default_factory=default_store, validate_default=True)
    revision: str | None = None
    tokenizer: Location | None = None
    system_prompt: str | None = None
    allow_pickle: bool = False
    access: Access = "weights"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: Annotated[str, Field(pattern=DEVICE)] = "auto"
    compute_dtype: Literal["auto", "float32", "bfloat16"] = "auto"
