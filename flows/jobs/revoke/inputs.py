"""A `revoke` run's files, read and checked against each other."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mansu.jobs.revoke.config import OwnCheckpoints, RevokeConfig
from mansu_core.data.reading.files import read_text
from mansu_core.data.reading.sources import check_mapping, read_source
from mansu_core.errors import InputError
from mansu_core.finetune.trace import Trace
from mansu_core.revoke.canaries import generate_records
from mansu_core.revoke.records import Records, check_records, records_of
from mansu_core.revoke.settings import STAGES
from mansu_core.revoke.sources import Sources, open_sources


@dataclass(frozen=True)
class RevokeInputs:
    records: Records
    sources: Sources | None
    trace: Trace | None


def read_records(config: RevokeConfig) -> Records:
    # Reports name rows by their line alone.
    columns = config.columns.model_copy(update={"id": None})
    contents = {name: read_source(source, columns) for name in STAGES if (source := getattr(config, name))}
    if contents:
        check_mapping(columns, list(contents.values()))
    given = {name: records_of(content, name == "memory") for name, content in contents.items()}
    kind = config.canaries.kind
    records = replace(generate_records(kind, config.canaries.count, config.seed), **given) if kind else Records(**given)
    check_records(records)
    return records


def read_revoke_inputs(config: RevokeConfig, sent: Mapping[str, Any]) -> tuple[RevokeConfig, RevokeInputs]:
    records, own = Records.of(sent) if sent else read_records(config), config.checkpoints
    # A sweep's cell has no output folder.
    if config.out != "-":
        _check_output(Path(config.out), own)
    trace = read_trace(Path(own.trace)) if own.trace else None
    sources = open_sources(own.folders(), config.allow_pickle) if own.skill else None
    model = config.model or (sources.base if sources else None)
    if not model:
        raise InputError("The adapters do not name their base model. Give it as `model`.")
    return config.model_copy(update={"model": model}), RevokeInputs(records, sources, trace)


def _check_output(out: Path, own: OwnCheckpoints) -> None:
    if own.trace and Path(own.trace).resolve().is_relative_to(out.resolve()):
        raise InputError(f"The trace is inside the output folder {out}, where it could be overwritten.")
    for role, folder in own.folders().items():
        if out.resolve().is_relative_to(Path(folder).resolve()):
            raise InputError(f"The output folder {out} is inside the {role} checkpoint, which is never modified.")


def read_trace(path: Path) -> Trace:
    if not path.exists():
        raise InputError(f"The safety trace is missing: there is no {path}.")
    try:
        return Trace.model_validate_json(read_text(path))
    except ValidationError as error:
        problem = error.errors()[0]
        where = f" at `{'.'.join(map(str, problem['loc']))}`" if problem["loc"] else ""
        raise InputError(f"{path} is not a safety trace: {problem['msg']}{where}.") from None
