"""What a job is. The command, the Python calls, sweeps, exports and the dashboard know a job only by this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mansu.config import SETS, JobConfig
from mansu.jobs.measures import Measure, fact_columns, measure_columns
from mansu_core.models.architectures import TESTED, layout_of

if TYPE_CHECKING:
    from mansu.jobs.stored import Stored
    from mansu_core.models.checkpoint import Checkpoint
    from mansu_tasks.context import Context

#: The content of report.json.
Report = dict[str, Any]
StepListener = Callable[[dict[str, Any]], None]
#: The flag that every job has.
ACCESS = ("LEVEL", "what outsiders get: queries, fine-tuning or weights (default: weights)")


class Work(NamedTuple):
    """A job whose inputs have passed every check that needs no weights."""

    #: As the report shows it, with its defaults filled in.
    config: JobConfig
    #: Runs the steps, writes the outputs to a folder, and returns the report.
    run_steps: Callable[[Path], Report]
    render: Callable[[Report], str]
    #: The bytes that it is sure to write.
    room: int = 0


@dataclass(frozen=True)
class JobSpec:
    """Its functions are `deferred`, so that the cheap checks come before torch and Prefect are imported."""

    name: str
    #: For `mansu --help`: a sentence, and the placeholder and help of each key that has a flag of its own.
    #: One without a placeholder is a switch.
    purpose: str
    flags: Mapping[str, tuple[str, str]]
    config: type[JobConfig]

    #: The keys that name models, each with the key of its Hub revision. The job starts from the first.
    #: One without a revision is a folder, and may be an adapter.
    models: Mapping[str, str | None]
    #: The keys that name files which a sweep sends as they are.
    files: tuple[str, ...]
    #: The keys that name rows, or checkpoints that know them.
    sources: tuple[str, ...]
    #: The other keys, or their sections, on which `read` depends.
    read_with: tuple[str, ...]
    #: From the config, and any `parts` that a sweep sent, to the config with its model filled in and the inputs.
    read: Callable[[Any, Mapping[str, Any]], tuple[JobConfig, Any]]
    prepare: Callable[[Any, "Context", Any], Work]

    #: What it writes beside report.json, report.html and metrics.parquet.
    reports: tuple[str, ...]
    print_summary: Callable[[Report], None]
    #: A report's metrics by their columns in a sweep's table, and those that `mansu status` shows.
    columns: Callable[[Report], dict[str, float]]
    headlines: tuple[str, ...]
    #: What runs are ranked by, and what the dashboard shows. Its plot starts with the first of each that a sweep has.
    forgetting: tuple[Measure, ...]
    damage: tuple[Measure, ...]

    #: The model folders that it may write, each with its card's text if the verdict is not about it.
    folders: Mapping[str, str | None] = field(default_factory=dict)
    #: Given a stored run, finds its weights and returns a function that writes those folders below a folder.
    export: Callable[["Stored"], Callable[[Path], None]] = lambda _: lambda _: None
    #: From the inputs to what a sweep sends its workers, as JSON's values. By default they read the `files` again.
    parts: Callable[[Any], dict[str, Any]] = lambda _: {}
    #: The config with the defaults that depend on the inputs, which enter a cell's id.
    with_defaults: Callable[[Any, Any], JobConfig] = lambda config, _: config
    #: The hash of any code of the user's that it runs. That code is never sent: each worker must have the same.
    own_code: Callable[[Any], str] = lambda _: ""
    #: The flags that may be repeated, and the one that is given without its name.
    repeated: tuple[str, ...] = SETS
    argument: str | None = None
    can_be_swept: bool = True
    #: With `dry_run`, what takes the place of `prepare` and the steps.
    preview: Callable[[Any, "Context", Any], Report] | None = None
    #: The folder, if it is there, of a model that lends the job's own whatever its files lack.
    like: Callable[[Any], str | None] = lambda _: None

    @property
    def base(self) -> str:
        return next(iter(self.models))

    def base_of(self, config: JobConfig) -> tuple[str, str | None]:
        """The model that the job starts from, and its revision."""
        return getattr(config, self.base), getattr(config, str(self.models[self.base]))

    def figures(self, report: Report) -> dict[str, float]:
        """A cell's line in its sweep's table."""
        return measure_columns(report, self.forgetting, self.damage) | fact_columns(report) | self.columns(report)

    def open_base(self, config: JobConfig) -> "Checkpoint":
        """A job that writes a model needs a dense one, in full precision."""
        from mansu_core.models.checkpoint import open_checkpoint, read_json
        from mansu_core.models.opening import open_model, with_tokenizer

        model, revision = self.base_of(config)
        other = self.like(config)
        like = open_checkpoint(other) if other and other != model and Path(other).is_dir() else None
        found = open_model(model, revision, config.allow_pickle, config.tokenizer, not self.folders, like)
        if like and not found.tokenizer_files:
            found = with_tokenizer(found, str(like.folder), config.allow_pickle)
        if self.folders and read_json(found.folder / "config.json").get("model_type") not in TESTED:
            layout_of(found.config)
        return found
