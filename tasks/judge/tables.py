"""A job's probe table, as the steps read it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Protocol

from mansu_core.data.general import general_prose
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.evaluation.table import only_for_accuracy
from mansu_core.evaluation.targets import Split, Target
from mansu_tasks.store.artifacts import Artifact, Store

#: What one step asks. `accuracy` is the part of `probes` that the metrics need, and `lens` the part of the attacks that
#: needs the weights.
Part = Literal["probes", "accuracy", "attacks", "lens"]


class ProbeTable(Protocol):
    def probes(self, store: Store) -> list[Probe]:
        """All but the attacks'."""

    def attacks(self, store: Store) -> list[Probe]: ...

    def target(self, store: Store, relearn: RelearnSettings) -> Target: ...


def probes_of(table: ProbeTable, store: Store, part: Part) -> dict[int, Probe]:
    """By their places in the table's `probes` or `attacks`."""
    if part in ("probes", "accuracy"):
        probes = table.probes(store)
        return only_for_accuracy(probes) if part == "accuracy" else dict(enumerate(probes))
    attacks = enumerate(table.attacks(store))
    return {n: probe for n, probe in attacks if (ROUTES[probe.route].access == "weights") == (part == "lens")}


@dataclass(frozen=True)
class File:
    """One JSON file of a result, which enters a key by its own content alone."""

    artifact: Artifact
    name: str

    @classmethod
    def staged(cls, store: Store, name: str, value: object) -> "File":
        return cls(store.stage(name, value), f"{name}.json")

    @property
    def digest(self) -> str:
        return self.artifact.checksums[self.name]

    def read(self, store: Store) -> Any:
        return store.read_json(self.artifact, self.name)

    def probes(self, store: Store) -> list[Probe]:
        return list(map(Probe.of, self.read(store)))


def as_json(lines: Sequence[Probe] | Sequence[Split]) -> list[dict[str, Any]]:
    return [asdict(line) for line in lines]


@dataclass(frozen=True)
class ListedTable:
    """A table that the job has written out in full."""

    probes_file: File
    attacks_file: File
    splits_file: File
    subjects: Sequence[str]

    def probes(self, store: Store) -> list[Probe]:
        return self.probes_file.probes(store)

    def attacks(self, store: Store) -> list[Probe]:
        return self.attacks_file.probes(store)

    def target(self, store: Store, relearn: RelearnSettings) -> Target:
        return Target(list(map(Split.of, self.splits_file.read(store))), self.subjects, general_prose(), relearn)
