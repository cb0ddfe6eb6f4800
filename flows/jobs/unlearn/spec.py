"""`unlearn` as a job. It takes the rows of an audit, and gives the same report."""

from dataclasses import replace

from mansu.config import each_source
from mansu.jobs.audit.inputs import Inputs, read_inputs
from mansu.jobs.audit.spec import AUDIT, MODEL, SHARED_FLAGS
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu_core.lazy import deferred
from mansu_core.unlearn.methods import METHODS
from mansu_core.unlearn.own_method import find_method

PRINT_PREVIEW = deferred("mansu.jobs.unlearn.preview:print_preview")
UNLEARN = replace(
    AUDIT,
    name="unlearn",
    purpose="Forget your rows or subjects, export the model and report on it.",
    flags={
        "model": (MODEL, "a Hugging Face model"),
        "method": ("NAME", f"{', '.join(METHODS)}, or your own MODULE:NAME (default: mansu)"),
        **SHARED_FLAGS,
        "dry_run": ("", "show how the rows will be split, the steps and the memory, and change nothing"),
    },
    config=UnlearnConfig,
    models={"model": "revision", "reference": "reference_revision"},
    sources=(*AUDIT.sources, "teach.rows", "train_retain"),
    read_with=(*AUDIT.read_with, "teach.epochs"),
    read=lambda config, sent: (
        config,
        Inputs.of(sent) if sent else read_inputs(config, config.teach, each_source(config.train_retain)),
    ),
    prepare=deferred("mansu.jobs.unlearn.flow:unlearn_work"),
    preview=deferred("mansu.jobs.unlearn.preview:preview"),
    print_summary=lambda report: (PRINT_PREVIEW if report.get("dry_run") else AUDIT.print_summary)(report),
    folders={"model": None},
    export=deferred("mansu.jobs.unlearn.export:exporter"),
    own_code=lambda config: find_method(config.method).source,
    with_defaults=lambda config, inputs: config.with_defaults(inputs.rows.get("forget", ())),
)
