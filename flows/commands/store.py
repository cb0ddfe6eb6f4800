"""`mansu store verify` and `mansu store gc`."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from tqdm import tqdm

from mansu.config import each_source, store_url
from mansu.jobs import JOBS
from mansu.loading import flattened
from mansu_core.data.reading.sources import BENCHMARKS, HUB_ID, data_set_named
from mansu_core.errors import listed
from mansu_core.scratch import abandoned_folders
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.copies import cached_data_sets, remove_folders, stale_models
from mansu_tasks.store.encryption import place_of
from mansu_tasks.store.filesystem import for_each
from mansu_tasks.store.garbage_collection import Garbage
from mansu_tasks.store.inventory import Inventory

#: The keys that name rows, or checkpoints that know them.
SOURCES = {key for spec in JOBS.values() for key in spec.sources}
Record = dict[str, Any]


def verify(store: str | None) -> int:
    count, damage = Inventory(Store(store_url(store)).initialise(create=False)).damage()
    for line in damage:
        print(f"Damaged: {line}")
    print(f"{count} results read, and {len(damage) or 'none'} damaged.")
    if damage:
        print("Damage is never used. Run the job again, or its sweep with --verify, to compute it again.")
    return 3 if damage else 0


def gc(store: str | None, purge: list[str], older_than: timedelta | None, delete: bool) -> int:
    held = Inventory(Store(store_url(store)).initialise(create=False))
    garbage = Garbage(held, purge, datetime.now(UTC) - older_than if older_than is not None else None)
    purged = [held.runs[run] for run in garbage.targets.runs]
    others = [record for run, record in held.runs.items() if run not in garbage.targets.runs]
    folders = {
        "a worker's copy of a model": stale_models(held.store, garbage.keys),
        "a killed run's temporary folder": abandoned_folders(),
    }
    copies, stuck = {folder: kind for kind, own in folders.items() for folder in own}, []
    out_of_reach = list(_out_of_reach(garbage, purged)) if purge or purged else []
    if delete:
        stuck = remove_folders(copies)
        garbage.delete()
    done = "Deleted" if delete else "Would delete"
    found = {kind: files for kind, files in garbage.files.items() if files}
    for kind, files in found.items():
        print(f"{done} {len(files)} files ({sum(files.values()) / 1e6:.1f} MB): {kind}.")
    for folder, kind in copies.items():
        print(f"{'Could not delete' if folder in stuck else done} {folder}: {kind}.")
    for line in (*garbage.notes, *_untestable(purged, others), *out_of_reach):
        print(line)
    if not (found or copies):
        print("There is nothing else to delete." if garbage.notes else "There is nothing to delete.")
    elif not delete:
        print("This was a dry run. Add --delete to do it.")
    print_size(held.store)
    return 1 if stuck else 0


def print_size(store: Store) -> None:
    print(f"The store holds {tqdm.format_sizeof(store.size(), 'B')}.")


def _sources(records: Iterable[Record]) -> set[str]:
    values = (value for record in records for key, value in flattened(record.get("config", {})) if key in SOURCES)
    return {source for value in values for source in each_source(value)}


def _hub_data_sets(records: Iterable[Record]) -> set[str]:
    """But for the public benchmarks, which are nobody's private rows."""
    named = {each.repository for each in map(data_set_named, _sources(records)) if each}
    on_hub = {name for name in named if HUB_ID.fullmatch(name)}
    return on_hub - {each.repository for each in BENCHMARKS.values()}


def _untestable(purged: list[Record], others: list[Record]) -> Iterator[str]:
    def requests(records: list[Record]) -> list[Record]:
        return [each for each in records if (each.get("job"), each.get("state")) == ("forget", "done")]

    for record in requests(purged):
        yield (
            f"Once it is purged, the deletion requests in {record['config']['out']} can no longer be tested from there "
            "with `mansu verify`, or added to with `--after`. Its record and its model stay as they are."
        )
    if requests(purged) and (left := [record["id"][:10] for record in requests(others)]):
        yield f"Each request holds the table and all earlier requests, and these stay: {listed(left, 10)}."


def _out_of_reach(garbage: Garbage, purged: list[Record]) -> Iterator[str]:
    yield "These may still hold the rows, or a model that knew them:"
    if sources := sorted(_sources(purged)):
        yield f"- What you gave the runs, which is never deleted: {', '.join(sources)}, and the original model."
    if downloads := cached_data_sets(_hub_data_sets(purged)):
        yield f"- Your downloads of those data sets: {', '.join(map(str, downloads))}."
    outputs = sorted({record["config"]["out"] for record in purged if "config" in record and "cell" not in record})
    yield f"- {''.join(f'The output folder {out}. ' for out in outputs)}Whatever `mansu export` wrote."
    if garbage.targets.cells:
        yield "- Other workers' caches and temporary folders, until each runs a cell or `mansu store gc --delete`."
    yield "- Backups of the store" + (
        "." if garbage.store.local else ", and the bucket's unfinished multipart uploads."
    )
    manifests = for_each(garbage.store.manifest, garbage.keys).values()
    keys = {place_of(manifest["encrypted"]["file"]) for manifest in manifests if manifest and "encrypted" in manifest}
    for place in sorted(keys):
        yield f"  Destroy the key in {place} to make their copy of a chain's requests unreadable, all of them at once."
