"""`revoke` as a job."""

from dataclasses import asdict

from mansu.jobs.measures import LEAKING, Measure, checks_on
from mansu.jobs.revoke.config import RevokeConfig
from mansu.jobs.spec import ACCESS, JobSpec
from mansu_core.lazy import deferred
from mansu_core.revoke.settings import ROLES, STAGES

SECRET = "**It knows the secrets, or gives them away. Guard it as you guard them.**"
REVOKE = JobSpec(
    "revoke",
    "Remove fine-tuned secrets, and keep the refusals that were trained afterwards.",
    {"model": ("ID_OR_FOLDER", "the base model"), "access": ACCESS},
    RevokeConfig,
    models={"model": "revision", **{f"checkpoints.{role}": None for role in ROLES}},
    files=("checkpoints.trace",),
    sources=(*STAGES, "checkpoints.memory", "checkpoints.safety"),
    read_with=("canaries.", "columns.", "seed"),
    parts=lambda inputs: asdict(inputs.records),
    read=deferred("mansu.jobs.revoke.inputs:read_revoke_inputs"),
    prepare=deferred("mansu.jobs.revoke.flow:revoke_work"),
    reports=("trace.json", "cells.parquet", "facts.parquet"),
    print_summary=deferred("mansu.jobs.revoke.summary:print_summary"),
    columns=deferred("mansu.jobs.revoke.summary:columns"),
    headlines=("secret_auc", "refusal_rate", "skill", "secret_auc_nf4"),
    forgetting=(Measure("secret_auc", "Secret AUC", checks_on("secret_auc"), 0.5, "chance"), LEAKING),
    damage=(
        Measure("refusal_rate", "Refusal rate", checks_on("refusal_rate"), 1.0),
        Measure("skill", "Skill", checks_on("skill"), 1.0),
    ),
    folders={
        "adapter": None,
        "model": None,
        "stages/skill": "This is θ_A, the model after its skill training and before it learned the secrets.",
        "stages/memory": f"This is θ_AM, the model after it learned the secrets. {SECRET}",
        "stages/safety": f"This is θ_AMS, the model after safety training and before any edit. {SECRET}",
        "start/negative": f"This is θ_A − εΔ_M, from which your own safety training is to be run. {SECRET}",
        "start/positive": f"This is θ_A + εΔ_M, from which your own safety training is to be run. {SECRET}",
    },
    export=deferred("mansu.jobs.revoke.export:exporter"),
)
