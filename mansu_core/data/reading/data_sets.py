"""A folder or a Hub data set as one table.

`datasets` only says which files make up a split. They are read by mansu's own readers, because its loaders turn
`007` into 7, leave files out, and keep a copy of the rows in their cache.
"""

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from mansu_core.data.reading.files import COLUMNAR, PLAIN, parse_table, read_text, with_label_names
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.limits import (
    MAX_DATA_SET_BYTES,
    MAX_DOWNLOAD,
    MAX_FILES,
    MAX_ROWS,
    MAX_YAML_BYTES,
    check_counts,
    check_size,
)
from mansu_core.data.reading.nested import parse_json, parse_yaml
from mansu_core.data.reading.tables import Origin, Table
from mansu_core.errors import InputError
from mansu_core.scratch import scratch_folder

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
#: What a file manager, or `datasets`, leaves in a folder beside the rows.
LITTER = (
    *(".DS_Store", "Thumbs.db", "desktop.ini", ".gitattributes", ".gitignore", ".gitkeep"),
    *("dataset_info.json", "dataset_infos.json", "dataset_dict.json"),
)


class DataSet(NamedTuple):
    repository: str
    config: str | None = None
    split: str | None = None
    topic: str = ""


class Splits(NamedTuple):
    files: Mapping[str, Sequence[str]]
    #: The names of the class labels that the data set's card declares, by column.
    labels: Mapping[str, Sequence[str]] = {}


def local_copy(repository: str) -> Path | None:
    """The folder itself, or one in $MANSU_DATA that is called `owner/name` or `name`, in any case."""
    if os.path.isdir(repository):
        return Path(repository)
    if not (root := os.environ.get("MANSU_DATA")):
        return None
    folder = Path(root).expanduser()
    found = {path.relative_to(folder).as_posix().lower(): path for path in (*folder.glob("*/"), *folder.glob("*/*/"))}
    return found.get(repository.lower()) or found.get(repository.lower().split("/")[-1])


def read_data_set(data_set: DataSet, source: str, columns: Columns) -> Table:
    from datasets import ReadInstruction

    folder = local_copy(data_set.repository)
    with _explained(source, on_hub=not folder):
        splits = _local_splits(folder.resolve(), data_set) if folder else _hub_splits(data_set)
        if not data_set.split and len(splits.files) > 1:
            raise InputError(f"{source} has the splits {', '.join(splits.files)}. Name one, as in NAME:CONFIG:SPLIT.")
        wanted = "+".join(splits.files) if data_set.split in (None, "all") else str(data_set.split)
        origins: list[Origin] = []
        reader = _Reader(source, columns, splits.labels)
        for part in map(ReadInstruction.from_spec, wanted.split("+")):
            # If the slice is the same for two lengths, it counts from the start, and no later row need be read.
            (span,), (longer,) = (part.to_absolute(dict.fromkeys(splits.files, n * MAX_ROWS)) for n in (100, 200))
            found = reader.read(splits.files[span.splitname], span.to if span == longer else None)
            (span,) = part.to_absolute({span.splitname: len(found)})
            origins += found[span.from_ : span.to]
    if reader.files == 1:
        origins = [origin._replace(file=0) for origin in origins]
    formats = sorted({origin.table.format for origin in origins})
    records = {n: origin.table.records[origin.number] for n, origin in enumerate(origins, start=1)}
    places = dict(enumerate(origins, start=1))
    return Table(source, " and ".join(formats), records, published=True, topic=data_set.topic, origins=places)


@contextmanager
def _explained(source: str, on_hub: bool) -> Iterator[None]:
    """What fails here are listings and downloads, whose messages name files and quote no row."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        advice = " It is not a file either. Without the Hub, put a copy in $MANSU_DATA." * on_hub
        raise InputError(f"Cannot load the data set {source}: {cause}{advice}") from None


def _hub_splits(data_set: DataSet) -> Splits:
    from datasets.config import HF_HUB_OFFLINE
    from datasets.data_files import DataFilesDict, get_data_patterns, sanitize_patterns
    from datasets.utils.metadata import MetadataConfigs

    from mansu_core.data.reading.offline import cached_snapshot

    if not HF_HUB_OFFLINE:
        return _declared_splits(data_set.repository, data_set)
    # `datasets` would look for the card's first config, whose files may not have been downloaded.
    folder = cached_snapshot(data_set.repository, data_set.config)
    card: Any = _card(folder / "README.md")
    configs = MetadataConfigs.from_dataset_card_data(card)
    name = data_set.config or configs.get_default_config_name() or "default"
    if name not in (configs or ["default"]):
        raise InputError(f"{data_set.repository} has the configs {', '.join(configs or ['default'])}. Name one.")
    base = str(folder / configs.get(name, {}).get("data_dir", ""))
    patterns = configs.get(name, {}).get("data_files") or get_data_patterns(base)
    files = DataFilesDict.from_patterns(sanitize_patterns(patterns), base)
    return Splits({str(split): list(own) for split, own in files.items()}, _labels_in(card, name))


def _labels_in(card: Mapping[str, Any], config: str) -> dict[str, Sequence[str]]:
    from datasets.info import DatasetInfosDict

    info = DatasetInfosDict.from_dataset_card_data(card).get(config)
    return _labels(info and info.features)


def _labels(features: Any) -> dict[str, Sequence[str]]:
    from datasets import ClassLabel

    return {name: each.names for name, each in (features or {}).items() if isinstance(each, ClassLabel)}


def _declared_splits(path: str, data_set: DataSet) -> Splits:
    import datasets

    datasets.disable_progress_bars()
    with scratch_folder() as cache:
        builder = datasets.load_dataset_builder(path, data_set.config, cache_dir=str(cache))
    labels = _labels(builder.info.features)
    return Splits({str(split): list(files) for split, files in builder.config.data_files.items()}, labels)


def _local_splits(folder: Path, data_set: DataSet) -> Splits:
    """A folder is all of its files, unless its card or its files' names divide them into splits."""
    from datasets.data_files import DataFilesDict, get_data_patterns

    if (folder / f"{data_set.config}.json").is_file():
        return Splits({"train": [str(folder / f"{data_set.config}.json")]})
    if saved := _saved_splits(folder):
        return Splits(saved)
    card = _card(folder / "README.md")
    if "configs" in card or data_set.config not in (None, "default"):
        return _declared_splits(str(folder), data_set)
    labels = _declared_splits(str(folder), data_set).labels if "dataset_info" in card else {}
    files = _files_in(folder, has_card=bool(card))
    try:
        patterns: Any = get_data_patterns(str(folder))
    except FileNotFoundError:
        # `datasets` sees no file behind a link, or in a folder whose name has brackets.
        return Splits({"train": files}, labels)
    named = {str(split): set(own) for split, own in DataFilesDict.from_patterns(patterns, str(folder)).items()}
    divided = {split: [file for file in files if file in own] for split, own in named.items()}
    whole = patterns.get("train") == ["**"] or (not data_set.split and not set(files) <= set().union(*named.values()))
    return Splits({"train": files} if whole else divided, labels)


def _saved_splits(folder: Path) -> dict[str, list[str]]:
    """Of a folder that `save_to_disk` wrote. Its other Arrow files are caches of rows that were made from it."""

    def files(split: Path) -> list[str]:
        return [
            str(split / Path(each["filename"]).name)
            for each in parse_json(read_text(split / "state.json"))["_data_files"]
        ]

    if (index := folder / "dataset_dict.json").is_file():
        return {name: files(folder / Path(name).name) for name in parse_json(read_text(index))["splits"]}
    return {"train": files(folder)} if all((folder / n).is_file() for n in ("state.json", "dataset_info.json")) else {}


def _card(readme: Path) -> dict[str, Any]:
    """The YAML at the top of a README, which is parsed here first so that it is known to be within the limits."""
    text = read_text(readme) if readme.is_file() else ""
    header, ended, _ = text.lstrip().removeprefix("---").partition("\n---")
    if not (text.lstrip().startswith("---") and ended):
        return {}
    check_size(str(readme), len(header), MAX_YAML_BYTES)
    card = parse_yaml(header)
    return card if isinstance(card, dict) else {}


def _files_in(folder: Path, has_card: bool) -> list[str]:
    def refuse(error: OSError) -> None:
        raise error

    found: list[Path] = []
    for count, (parent, folders, names) in enumerate(os.walk(folder, onerror=refuse, followlinks=True)):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in names if name not in LITTER and not name.startswith("._")]
        if max(count, len(found)) > MAX_FILES:
            raise InputError(f"{folder} has more than the limit of {MAX_FILES:,} files.")
    # Among documents a README is one more. Beside tables it describes them.
    about = {path for path in found if path.parent == folder and path.stem.upper() in ("README", "LICENSE")}
    prose = not has_card and all(_suffixes(path.name)[0] in PLAIN for path in found if path not in about)
    return sorted(str(path) for path in found if path not in about or (prose and path.suffix.lower() in PLAIN))


def _suffixes(file: str) -> tuple[str, str | None]:
    """The suffix that says how a file is read, and how it is compressed: `.txt` and `gzip` for `a.txt.gz`."""
    compression = COMPRESSIONS.get(PurePath(file).suffix.lower())
    return PurePath(PurePath(file).stem if compression else file).suffix.lower(), compression


class _Reader:
    """Reads a data set's files, which share its limits."""

    def __init__(self, source: str, columns: Columns, labels: Mapping[str, Sequence[str]]) -> None:
        self.source, self.columns, self.labels = source, columns, labels
        self.files = self.size = self.rows = self.values = 0

    def read(self, files: Sequence[str], rows: int | None) -> list[Origin]:
        """At least the first `rows`, or all."""
        found: list[Origin] = []
        for file in files:
            if rows is not None and len(found) >= rows:
                break
            table = self._table(file, None if rows is None else rows - len(found))
            self.files, self.rows = self.files + 1, self.rows + len(table.records)
            self.values += sum(map(len, table.records.values()))
            check_counts(self.source, self.rows, self.values)
            found += [Origin(self.files, table, number) for number in table.records]
        return found

    def _table(self, file: str, rows: int | None) -> Table:
        import fsspec
        from fsspec.compression import compr

        suffix, compression = _suffixes(file)
        packed = suffix in COLUMNAR and not compression
        limit = MAX_DOWNLOAD if packed else MAX_DATA_SET_BYTES - self.size
        system: Any = fsspec.url_to_fs(file)[0] if "://" in file else fsspec.filesystem("file")
        try:
            with system.open(file) as stored, compr[compression](stored, mode="r") as opened:
                data = opened.read(limit + 1)
        except (EOFError, zlib.error, LZMAError):
            raise InputError(f"Cannot unpack {file}: it is damaged, or cut short.") from None
        check_size(
            self.source, len(data) + (0 if packed else self.size), MAX_DOWNLOAD if packed else MAX_DATA_SET_BYTES
        )
        table, labels, size = parse_table(data, file, suffix, self.columns, MAX_DATA_SET_BYTES, rows)
        self.size += size
        check_size(self.source, self.size, MAX_DATA_SET_BYTES)
        return with_label_names(table, {**labels, **self.labels}, self.columns)
