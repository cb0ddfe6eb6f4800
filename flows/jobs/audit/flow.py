"""The flow of `audit`, with which `unlearn` ends too: every measurement of an edited model beside its original."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.audit.inputs import Inputs
from mansu.jobs.audit.memory import MemoryCheck
from mansu.jobs.audit.preparation import Plan, prepare, same_shape
from mansu.jobs.spec import Report, Work
from mansu_core.circuits.graph import layer_scores, to_graph, top_layers
from mansu_core.data.rows import MIN_ROWS
from mansu_core.errors import InputError
from mansu_core.models.architectures import TESTED, UnsupportedError, is_dense
from mansu_core.models.weights import compare_files, layout_in
from mansu_core.quantization.settings import SHIPPED
from mansu_tasks.audit.circuit import attribute, certify_files, compare_circuits
from mansu_tasks.audit.score import (
    attack,
    attack_by_relearning,
    find_similar,
    score,
    score_muse,
    score_tasks,
    survey_original,
)
from mansu_tasks.audit.summarise import Augmented, Tested, check_known, summarise
from mansu_tasks.context import Context
from mansu_tasks.reports.audit import render_report
from mansu_tasks.store.artifacts import Artifact, NotComputedError


@dataclass
class Assessment:
    """Making one scores the original and the reference, and finds the circuit."""

    plan: Plan
    #: With the original model, which may be one that was taught.
    ctx: Context
    reference: Context | None
    #: `mansu` learns at the subject's tokens, so it needs the layers that matter there.
    at_subject: bool
    tested: list[Tested] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.config, store = self.plan.config, self.ctx.store
        self.at_subject &= not self.plan.forget[0].free_form
        self.eval_set = self.plan.eval_set
        if self.plan.forget[0].form == "fact":
            survey = survey_original.run("survey", self.ctx, self.plan.surveyed)
            trained = [self.plan.rows[name] for name in ("forget", "retain")]
            similar = find_similar.run("similar", self.ctx, self.plan.surveyed, trained, self.eval_set.full)
            self.eval_set = replace(self.eval_set, survey=survey, similar=similar)
        self.test("original", self.ctx)
        if self.reference:
            self.test("reference", self.reference)
        if not self.plan.graph_config:
            return
        self.attribution = self.plan.extras.get("edges") or self.attribute("attribution")
        self.edges = store.read_json(self.attribution, "edges.json")
        self.layers = top_layers(layer_scores(self.edges), self.config.circuit.layers)

    def attribute(self, label: str) -> Artifact:
        others = self.plan.rows["retain"] if len(self.plan.forget) < MIN_ROWS else None
        return attribute.run(
            label, self.ctx, self.plan.rows["forget"], others, self.config.attribution, self.at_subject
        )

    def test(self, model: str, ctx: Context) -> None:
        for precision in self.config.precisions:
            self.tested.append(Tested(model, precision, self.scores(model, precision, ctx)))

    def scores(self, model: str, precision: str, ctx: Context) -> dict[str, Artifact]:
        plan, config, evaluation, name = self.plan, self.config, self.config.evaluation, f"{model}-{precision}"
        main = precision == config.precisions[0]
        judged = main or model == "unlearned" or self.eval_set.full
        tokens = evaluation.max_new_tokens
        results = {"evaluate": score.run(f"evaluate-{name}", ctx, self.eval_set, precision, tokens, judged)}
        if not plan.forget[0].free_form and (main or model == "unlearned"):
            results["attack"] = attack.run(f"attack-{name}", ctx, self.ctx, self.eval_set, precision)
        if main and model == "original" and evaluation.require_known:
            # A dry run goes on to look up the steps that do not need these scores.
            with suppress(NotComputedError):
                check_known(ctx.store, self.eval_set, Tested(model, precision, results))
        if "muse" in plan.extras:
            results["muse"] = score_muse.run(f"muse-{name}", ctx, plan.extras["muse"], precision)
        if (checksum := plan.inputs.tasks_checksum) and model != "reference":
            settings = config.harness.model_copy(update={"tasks": tuple(plan.inputs.tasks)})
            given = plan.extras.get("instructions")
            results["harness"] = score_tasks.run(f"harness-{name}", ctx, settings, given, checksum, precision)
        return results

    def conclude(
        self, edited: Context, circuit: list[str], augmented: Augmented | None, must_certify: bool, folder: Path
    ) -> Report:
        """Everything is taken from `edited`'s files and keyed by their hash. `circuit` are the matrices to count in."""
        plan, config, ctx, store = self.plan, self.config, self.ctx, self.ctx.store
        self.test("unlearned", edited)
        structure = certificate = None
        if plan.graph_config:
            # CAD compares the same pairs before and after, and an imported graph was made from others.
            baseline = self.attribute("cad-baseline") if "edges" in plan.extras else self.attribution
            rule = (self.layers, config.attribution.steps, self.at_subject, config.seed)
            structure = compare_circuits.run("cad", ctx, baseline, edited, *rule)
            certificate = certify_files.run("certificate", ctx, edited, circuit, list(config.precisions))
        relearning = {
            precision: attack_by_relearning.run(
                f"relearn-{precision}", edited, ctx, self.eval_set, config.relearn, precision
            )
            for precision in config.relearn.formats(config.precisions)
        }
        edited.checkpoint.check_unchanged()
        evidence = (self.tested, structure, certificate, relearning, must_certify, config.limits, config.scope)
        summary = summarise.run("report", ctx, self.eval_set, augmented, *evidence)

        for name in ("metrics.parquet", "facts.parquet"):
            (folder / name).write_bytes(store.read(summary, name))
        found = store.read_json(summary, "summary.json")
        about = {
            "circuit": self.write_circuit(folder) | {"edited": found["certificate"]["layers"]} if certificate else None,
            "warnings": found["warnings"] + plan.inputs.warnings,
            "model_files": edited.checkpoint.given_hashes,
            "shipped": edited.checkpoint.shipped,
        }
        return found | about | ctx.described()

    def write_circuit(self, folder: Path) -> Report:
        (folder / "circuit.json").write_text(json.dumps(to_graph(self.plan.graph_config, self.edges, self.layers)))
        return {
            "layers": self.layers,
            "imported": "edges" in self.plan.extras,
            "layer_scores": layer_scores(self.edges),
        }


def for_any_model(ctx: Context) -> Context:
    """An architecture without tests here is loaded, to see whether it has a circuit that can be found."""
    if (config := ctx.checkpoint.config).model_type in TESTED:
        return ctx
    with suppress(UnsupportedError):
        if is_dense(config) and ctx.load():
            return ctx
    return replace(ctx, opaque=True)


def audit_work(config: AuditConfig, ctx: Context, inputs: Inputs) -> Work:
    edited, ctx = same_shape(ctx, config, config.model, config.revision), for_any_model(ctx)
    if edited.shipped or ctx.checkpoint.shipped:
        config = config.model_copy(update={"precisions": (SHIPPED,)})
    files = compare_files(ctx.checkpoint, edited)
    if not (files.changed or files.unmatched):
        raise InputError(f"{config.model} has the same weights as {config.base}, so there is no edit to audit.")
    plan = prepare(config, ctx, inputs, MemoryCheck, edited)
    linear = layout_in(edited).linear_weights(range(plan.graph_config["n_layers"])) if plan.graph_config else []
    changed = [name for name in linear if name in files.changed]

    def run_steps(folder: Path) -> Report:
        assessment = Assessment(plan, ctx, plan.reference, at_subject=True)
        return assessment.conclude(ctx.of(edited), changed, None, False, folder)

    return Work(config, run_steps, render_report)
