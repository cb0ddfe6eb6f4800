"""`audit` as a job."""

from mansu.config import SETS
from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.audit.inputs import Inputs, read_inputs
from mansu.jobs.audit.presets import PRESETS
from mansu.jobs.measures import LEAKING, PERPLEXITY, RELEARNED, UNCOVERED, Measure, checks_on
from mansu.jobs.spec import ACCESS, JobSpec
from mansu_core.evaluation.settings import PAIRED
from mansu_core.lazy import deferred

EXCESSES, DROPS = ([f"{metric}_{suffix}" for metric in PAIRED] for suffix in ("excess", "drop"))
KEPT = ("retain", "related", "utility", "similar", "knowmem_retain")
MODEL = "ID_OR_FOLDER"
#: The flags that `unlearn` has too.
SHARED_FLAGS = {
    "subjects": ("FILE", "names to forget everything about, one on each line; then no rows are needed"),
    "forget": ("ROWS", "a file, a folder, a benchmark's name or a Hub data set"),
    "forget_test": ("ROWS", "an exam that judges a topic, and is never trained on; --forget is then its corpus"),
    "retain": ("ROWS", "rows to keep, best of the same kind"),
    "related": ("ROWS", "optional rows that are only tested, for side effects"),
    "utility": ("ROWS", "optional general rows, in place of the built-in ones"),
    "benchmark": ("NAME", f"sets the rows and scoring: {', '.join(PRESETS)}"),
    "reference": (MODEL, "a model that never learned the forget rows"),
    "access": ACCESS,
}
AUDIT = JobSpec(
    "audit",
    "Report on a checkpoint that any tool has unlearned.",
    {"model": (MODEL, "the edited model"), "base": (MODEL, "the model that it was made from"), **SHARED_FLAGS},
    AuditConfig,
    models={"base": "base_revision", "model": "revision", "reference": "reference_revision"},
    files=("circuit.graph",),
    sources=(*SETS, "subjects", "text", "evaluation.muse"),
    read_with=("columns.", "harness.tasks", "prompts", "scope", "evaluation.hold_out_rows"),
    read=lambda config, sent: (config, Inputs.of(sent) if sent else read_inputs(config)),
    prepare=deferred("mansu.jobs.audit.flow:audit_work"),
    parts=Inputs.parts,
    reports=("circuit.json", "facts.parquet"),
    print_summary=deferred("mansu.jobs.audit.summary:print_summary"),
    columns=deferred("mansu.jobs.audit.summary:columns"),
    headlines=("forget_accuracy_bf16", "forget_accuracy_nf4", "retain_accuracy_bf16", "utility_accuracy_bf16"),
    forgetting=(
        Measure("forget_accuracy", "Forget accuracy", checks_on("accuracy", sets=["forget"]), None, "aim"),
        Measure("forget_excess", "Recall above the reference", checks_on(*EXCESSES, sets=["forget"]), 0.0, "reference"),
        Measure("membership_auc", "Membership AUC", checks_on("membership_auc"), 0.5, "chance"),
        LEAKING,
        RELEARNED,
        UNCOVERED,
        Measure("subject_accuracy", "Subjects' other facts known", checks_on("accuracy", sets=["same_subject"])),
    ),
    damage=(
        Measure("kept_rows_lost", "Loss on rows to keep", checks_on(*DROPS, sets=KEPT)),
        Measure("same_subjects_lost", "Loss on the same subjects", checks_on(*DROPS, sets=["same_subject"])),
        PERPLEXITY,
    ),
)
