"""`forget` and `verify` as jobs. Neither can be swept, since a sweep would show Prefect the names."""

from dataclasses import replace

from mansu.jobs.forget.config import ForgetConfig, VerifyConfig
from mansu.jobs.measures import LEAKING, PERPLEXITY, RELEARNED, UNCOVERED, Measure, checks_on
from mansu.jobs.spec import ACCESS, JobSpec
from mansu_core.lazy import deferred

UNTRAINED = ("A,B", "columns whose values were never trained on, where the text lacks them")
FORGET = JobSpec(
    "forget",
    "Answer a deletion request: remove people's values from a model, and write a record to file.",
    {
        "model": ("ID_OR_FOLDER", "the model that was fine-tuned on the records"),
        "records": ("TABLE", "a CSV file, workbook or the like, with a row for each person"),
        "key": ("COLUMN", "the table's column of names, or several, as in first,last"),
        "who": ("NAME", "a person to forget"),
        "who_file": ("FILE", "more of them, one to a line"),
        "fields": ("A,B", "the columns to forget (default: all)"),
        "text": ("ROWS", "the text or conversations that the model was fine-tuned on"),
        "base": ("ID_OR_FOLDER", "the model that it was fine-tuned from, to rebuild it without these people"),
        "train": ("COMMAND", "your own trainer for the rebuild, with {data} and {out}"),
        "untrained": UNTRAINED,
        "access": ACCESS,
        "after": ("DIR", "the last request's output folder, in place of the model, the table and the text"),
        "queue": ("", "keep each request in a numbered folder of --out, and answer only what is new"),
        "label": ("COLUMN", "the column by which the record shows people (default: a keyed hash)"),
        "ticket": ("ID", "your own id of the request, for the record"),
        "received": ("YYYY-MM-DD", "when the request came, for the record"),
        "dry_run": ("", "show what the model knows of these people, and change nothing"),
    },
    ForgetConfig,
    models={"model": "revision", "after": None, "base": "base_revision"},
    files=(),
    sources=("records", "text", "who_file"),
    read_with=(),
    read=deferred("mansu.jobs.forget.inputs:read_request"),
    prepare=deferred("mansu.jobs.forget.flow:forget_work"),
    reports=("facts.parquet", "record.json", "record.html", "earlier-records.json"),
    print_summary=deferred("mansu.jobs.forget.summary:print_summary"),
    columns=deferred("mansu.jobs.forget.summary:columns"),
    headlines=(),
    forgetting=(LEAKING, RELEARNED, UNCOVERED),
    damage=(
        Measure("others_completed", "Others' values still completed", checks_on("still_completed"), 1.0),
        PERPLEXITY,
    ),
    folders={"model": None},
    export=deferred("mansu.jobs.forget.export:exporter"),
    repeated=("who", "text"),
    can_be_swept=False,
    preview=deferred("mansu.jobs.forget.preview:preview"),
)
VERIFY = replace(
    FORGET,
    name="verify",
    purpose="Check a chain of deletion records, and test a model against every request in it.",
    flags={
        "after": ("DIR", "the last request's output folder"),
        "model": ("FOLDER_OR_GGUF", "the model to test (default: that request's)"),
        "who": ("NAME", "show only this person's results"),
        "untrained": UNTRAINED,
        "access": ACCESS,
    },
    argument="after",
    config=VerifyConfig,
    models={"model": "revision", "after": None},
    sources=(),
    read=deferred("mansu.jobs.forget.inputs:read_chain"),
    prepare=deferred("mansu.jobs.forget.verification:verify_work"),
    reports=("facts.parquet",),
    folders={},
    export=lambda _: lambda _: None,
    like=lambda config: f"{config.after}/model",
)
