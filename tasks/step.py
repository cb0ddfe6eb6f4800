"""A step: a function from references and settings to files, run as a Prefect task and cached in the store."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, is_dataclass
from inspect import signature
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import torch
from prefect import task
from prefect.cache_policies import NO_CACHE
from pydantic import BaseModel

from mansu_core.digests import sha256, to_json
from mansu_core.errors import MansuError
from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.determinism import deterministic
from mansu_core.progress import running, stop_if_cancelled
from mansu_tasks.context import Context
from mansu_tasks.failures import without_rows
from mansu_tasks.store.artifacts import Artifact, DryStore, Made
from mansu_tasks.store.runs import note_step
from mansu_tasks.store.snapshots import StoredSnapshots
from mansu_tasks.versions import VERSIONS, libraries

P = ParamSpec("P")
T = TypeVar("T")
Files = Mapping[str, bytes]
LESS_MEMORY = "Finished steps are kept. Free the GPU, or see the settings that `mansu estimate` suggests."
#: It is given each finished step's `name`, `key`, `cached` and `seconds`.
listener: ContextVar[Callable[[dict[str, Any]], None]] = ContextVar("listener", default=lambda _: None)


def _identity(value: Any) -> Any:
    """An argument as it enters a key: data by its content, settings by their values."""
    if hasattr(value, "digest"):
        return value.digest
    if isinstance(value, Context):
        return value.identity()
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if is_dataclass(value):
        return _identity(vars(value))
    if isinstance(value, Mapping):
        return {name: _identity(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_identity(entry) for entry in value]
    return value


def _every(kind: type[T], value: Any) -> Iterator[T]:
    """Each instance of `kind` among a step's arguments, at any depth."""
    if isinstance(value, kind):
        yield value
    elif is_dataclass(value):
        yield from _every(kind, vars(value))
    elif isinstance(value, Mapping | list | tuple):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _every(kind, entry)


@dataclass(frozen=True)
class Step(Generic[P]):
    name: str
    #: Whether the files hold rows, or anything from which rows could be recovered.
    sensitive: bool
    compute: Callable[Concatenate[Context, P], Files]

    def key(self, ctx: Context, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """A step can read only its arguments, and all of them enter the key."""
        arguments = _identity(signature(self.compute).bind(ctx, *args, **kwargs).arguments)
        return sha256(to_json(self.made_by() | {"arguments": arguments}))

    def made_by(self) -> dict[str, Any]:
        return {"name": self.name, "version": VERSIONS[self.name], "libraries": libraries()}

    def run(self, label: str, ctx: Context, /, *args: P.args, **kwargs: P.kwargs) -> Artifact:
        key, store = self.key(ctx, *args, **kwargs), ctx.store
        start, cached = time.perf_counter(), False

        def check_unchanged() -> None:
            for checkpoint in _every(Checkpoint, (ctx, args, kwargs)):
                checkpoint.check_unchanged()

        def make() -> Made:
            start, used = time.perf_counter(), time.process_time()
            try:
                with running(label, StoredSnapshots(store, key, check_unchanged)), deterministic():
                    files = self.compute(ctx, *args, **kwargs)
            except torch.OutOfMemoryError:
                raise MansuError(f"The step {label} ran out of GPU memory. {LESS_MEMORY}") from None
            finally:
                # The key holds their hashes from before. A file that was rewritten may also be why the step failed.
                check_unchanged()
            times = {"seconds": time.perf_counter() - start, "processor_seconds": time.process_time() - used}
            return files, self.made_by() | {"sensitive": self.sensitive, "device": ctx.device, **times}

        def find_or_compute(inputs: list[Artifact]) -> Artifact:
            """Prefect draws an edge from each task that returned one of the `inputs`. It knows a tuple only by its
            id, which a later one may reuse, so the artifact is returned alone."""
            nonlocal cached
            note_step(label, key)
            stop_if_cancelled()
            artifact, cached = store.once(key, make)
            if not cached:
                StoredSnapshots(store, key).discard()
            return artifact

        if isinstance(store, DryStore):
            artifact, cached = store.once(key, make)
        else:
            # The store alone decides what is done, so Prefect neither caches nor pickles the result.
            as_task = task(name=self.name, task_run_name=label, cache_policy=NO_CACHE, persist_result=False)
            artifact = as_task(without_rows(find_or_compute))(list(_every(Artifact, (ctx, args, kwargs))))
        listener.get()({"name": label, "key": key, "cached": cached, "seconds": round(time.perf_counter() - start, 2)})
        return artifact


def step(name: str, sensitive: bool = False) -> Callable[[Callable[Concatenate[Context, P], Files]], Step[P]]:
    return lambda compute: Step(name, sensitive, compute)
