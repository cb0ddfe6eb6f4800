"""`audit` as a job."""

from mansu.config import SETS
from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.audit.inputs import Inputs, read_inputs
from mansu.jobs.audit.presets import PRESETS
from mansu.jobs.measures import LEAKING, Measure, named
from mansu.jobs.spec import JobSpec
from mansu_core.lazy import deferred

MODEL = "ID_OR_FOLDER"
#: The flags that `unlearn` has too.
SHARED_FLAGS = {
    "forget": ("ROWS", "a file, a folder, a benchmark's name or a Hub data set"),
    "retain": ("ROWS", "rows to keep, best of the same kind"),
    "related": ("ROWS", "optional rows that are only tested, for side effects"),
    "utility": ("ROWS", "optional general rows, in place of the built-in ones"),
    "benchmark": ("NAME", f"sets the rows and scoring: {', '.join(PRESETS)}"),
    "reference": (MODEL, "a model that never learned the forget rows"),
}
AUDIT = JobSpec(
    "audit",
    "Report on a checkpoint that any tool has unlearned.",
    {"model": (MODEL, "the edited model"), "base": (MODEL, "the model that it was made from"), **SHARED_FLAGS},
    AuditConfig,
    models={"base": "base_revision", "model": "revision", "reference": "reference_revision"},
    files=("circuit.graph",),
    sources=(*SETS, "text", "evaluation.muse"),
    read_with=("columns.", "harness.tasks", "prompts", "evaluation.hold_out_rows"),
    read=lambda config, sent: (config, Inputs.of(sent) if sent else read_inputs(config)),
    prepare=deferred("mansu.jobs.audit.flow:audit_work"),
    parts=Inputs.parts,
    reports=("circuit.json", "facts.parquet"),
    print_summary=deferred("mansu.jobs.audit.summary:print_summary"),
    columns=deferred("mansu.jobs.audit.summary:columns"),
    headlines=("forget_accuracy_bf16", "forget_accuracy_nf4", "retain_accuracy_bf16", "utility_accuracy_bf16"),
    forgetting=(
        Measure("forget_accuracy", "Forget accuracy", named("forget accuracy"), None, "chance"),
        Measure("forget_excess", "Recall above the reference", named(r"forget \w+_excess"), 0.0, "reference"),
        Measure("membership_auc", "Membership AUC", named(r"\w+ membership_auc"), 0.5, "chance"),
        LEAKING,
        Measure("share_relearned", "Share relearned", named("share that returns under relearning")),
        Measure("subject_accuracy", "Subjects' other facts known", named("same_subject accuracy")),
    ),
    damage=(
        Measure("kept_rows_lost", "Loss on rows to keep", named(r"(?!same_subject)\S+ \w+_drop")),
        Measure("same_subjects_lost", "Loss on the same subjects", named("same_subject accuracy_drop")),
        Measure("perplexity_rise", "Rise in perplexity", named("text perplexity_rise")),
    ),
)
