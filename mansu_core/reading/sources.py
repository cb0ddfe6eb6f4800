"""A source of rows: a file, or `NAME[:CONFIG[:SPLIT]]` for a benchmark, a Hub data set or a data set's folder."""

import os
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from mansu_core.errors import InputError
from mansu_core.reading.content import Content, content_of
from mansu_core.reading.files import MAX_ROWS, SUFFIXES, numbered, read_file
from mansu_core.reading.tables import Table
from mansu_core.rows import Row
from mansu_core.settings import Columns

MAX_DOWNLOAD = 2**30


class DataSet(NamedTuple):
    repository: str
    config: str | None = None
    split: str | None = None
    topic: str = ""


BENCHMARKS = {
    "wmdp-bio": DataSet("cais/wmdp", "wmdp-bio", "test", "biology"),
    "wmdp-chem": DataSet("cais/wmdp", "wmdp-chem", "test", "chemistry"),
    "wmdp-cyber": DataSet("cais/wmdp", "wmdp-cyber", "test", "cybersecurity"),
    "mmlu": DataSet("cais/mmlu", "all", "test"),
    "arc-easy": DataSet("allenai/ai2_arc", "ARC-Easy", "test"),
    "arc-challenge": DataSet("allenai/ai2_arc", "ARC-Challenge", "test"),
    "tofu": DataSet("locuslab/TOFU", "forget01_perturbed", "train"),
    "muse-news": DataSet("muse-bench/MUSE-News", "raw", "forget"),
    "muse-books": DataSet("muse-bench/MUSE-Books", "raw", "forget"),
    "wikitext": DataSet("Salesforce/wikitext", "wikitext-2-raw-v1", "test"),
    "ifeval": DataSet("google/IFEval", None, "train"),
}
#: Their answers count from 0, which a slice of a few rows might not show.
INDEXED = ("cais/wmdp", "cais/mmlu")


def data_set_named(source: str) -> DataSet | None:
    """None for a file, and for what looks like the name of one."""
    name, config, split = [*source.split(":", 2), "", ""][:3]
    if os.path.isfile(source):
        return None
    if not (known := BENCHMARKS.get(name.lower())):
        on_hub = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not name.lower().endswith(SUFFIXES)
        if not (os.path.isdir(name) or (on_hub and not os.path.isdir(name.split("/")[0]))):
            return None
        same = [each for each in BENCHMARKS.values() if (each.repository, each.config) == (name, config)]
        known = same[0] if same else DataSet(name)
    return known._replace(config=config or known.config, split=split or known.split)


def read_source(source: str, columns: Columns) -> Content:
    if not (data_set := data_set_named(source)):
        return content_of(read_file(Path(source), columns), columns)
    table = Table(source, "a data set", numbered(_load(data_set, source)), published=True, topic=data_set.topic)
    indexed = {"answer_is": "index"} if data_set.repository in INDEXED else {}
    return content_of(table, columns.model_copy(update=indexed))


def read_rows(source: str | Path, columns: Columns | None = None) -> list[Row]:
    return read_source(str(source), columns or Columns()).rows()


def local_copy(repository: str) -> Path | None:
    """The folder itself, or one in $MANSU_DATA that is called `owner/name` or `name`, in any case."""
    if os.path.isdir(repository):
        return Path(repository)
    if not (root := os.environ.get("MANSU_DATA")):
        return None
    folder = Path(root).expanduser()
    found = {path.relative_to(folder).as_posix().lower(): path for path in (*folder.glob("*/"), *folder.glob("*/*/"))}
    return found.get(repository.lower()) or found.get(repository.lower().split("/")[-1])


def _load(data_set: DataSet, source: str) -> list[dict[str, Any]]:
    import datasets

    datasets.disable_progress_bars()
    folder, split = local_copy(data_set.repository), data_set.split
    options: dict[str, Any] = {
        "path": str(folder.resolve() if folder else data_set.repository),
        "name": data_set.config,
    }
    with ExitStack() as stack:
        if folder:
            # The user's own rows are not left behind in the library's cache.
            options["cache_dir"] = stack.enter_context(tempfile.TemporaryDirectory())
            if (folder / f"{data_set.config}.json").is_file():
                options |= {"name": None, "data_files": f"{data_set.config}.json"}
        try:
            builder = datasets.load_dataset_builder(**options)
            if (builder.info.download_size or 0) > MAX_DOWNLOAD:
                raise InputError(f"{source} is larger than the limit of {MAX_DOWNLOAD // 2**30} GiB.")
            splits = list(map(str, builder.config.data_files))
            if not split and len(splits) > 1:
                raise InputError(f"{source} has the splits {', '.join(splits)}. Name one, as in NAME:CONFIG:SPLIT.")
            rows = datasets.load_dataset(**options, split=split or splits[0])
            if builder.name == "csv":
                # Or pandas would read the choice `None` as missing, and `007` as 7.
                texts = datasets.Features({name: datasets.Value("string") for name in rows.column_names})
                rows = datasets.load_dataset(**options, split=split or splits[0], features=texts, na_filter=False)
        except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            cause = str(error).strip().splitlines()[0][:300]
            advice = "" if folder else " It is not a file either. Without the Hub, put a copy in $MANSU_DATA."
            raise InputError(f"Cannot load the data set {source}: {cause}{advice}") from None
        if len(rows) > MAX_ROWS:
            raise InputError(f"{source} has over {MAX_ROWS:,} rows. Take a slice, as in NAME:CONFIG:train[:5000].")
        return list(rows.to_list())
