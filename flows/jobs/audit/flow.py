"""The flow of `audit`, with which `unlearn` ends too: every measurement of an edited model beside its original."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.audit.inputs import Inputs
from mansu.jobs.audit.memory import MemoryCheck
from mansu.jobs.audit.preparation import Plan, planner, same_shape
from mansu.jobs.judging import Tested, Tester, write_tables
from mansu.jobs.spec import Report, Work
from mansu_core.circuits.graph import layer_scores, to_graph, top_layers
from mansu_core.errors import InputError
from mansu_core.evaluation.looks import losses, unsettled
from mansu_core.models.architectures import TESTED, UnsupportedError, is_dense
from mansu_core.models.weights import compare_files, layout_in
from mansu_core.quantization.settings import SHIPPED
from mansu_tasks.audit.circuit import attribute, certify_files, compare_circuits
from mansu_tasks.audit.replies import show_replies
from mansu_tasks.audit.score import MoreRows, find_similar, score_muse, score_tasks, score_text, survey_original
from mansu_tasks.audit.summarise import Augmented, Evidence, check_known, summarise
from mansu_tasks.context import Context
from mansu_tasks.judge.results import Parts, Reader, Results
from mansu_tasks.judge.steps import Asking
from mansu_tasks.judge.tables import File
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
    models: dict[str, Results] = field(default_factory=dict)

    def __post_init__(self) -> None:
        plan, config, store = self.plan, self.plan.config, self.ctx.store
        self.config, self.original, eval_set = config, self.ctx.for_tests(), plan.eval_set
        outgoing = config.scope != "fact" and self.at_subject
        self.at_subject &= not plan.forget[0].free_form
        if plan.forget[0].form == "fact":
            survey = survey_original.run("survey", self.original, plan.surveyed)
            eval_set = replace(eval_set, survey=survey, similar=self.find_similar("similar", eval_set.full))
        self.eval_set = replace(eval_set, strangers=not self.reference)
        asking = Asking(config.evaluation.max_new_tokens, eval_set.full)
        self.tester = Tester(self.eval_set, asking, config.access, config.relearn, config.precisions)
        self.test("original", self.ctx)
        if self.reference:
            self.test("reference", self.reference)
        if plan.graph_config:
            self.attribution = plan.extras.get("edges") or self.attribute("attribution")
            self.edges = store.read_json(self.attribution, "edges.json")
            self.layer_scores = layer_scores(self.edges, outgoing)
            self.layers = top_layers(self.layer_scores, config.circuit.layers)

    def find_similar(self, label: str, full: bool, rows: dict[str, Artifact] | None = None) -> Artifact:
        plan, trained = self.plan, [self.plan.rows[name] for name in ("forget", "retain")]
        return find_similar.run(label, self.original, rows or plan.surveyed, trained, plan.extras.get("subjects"), full)

    @cached_property
    def telling(self) -> File | None:
        """The words that the subjects' strangers keep, as the rows that are trained on show them. No test row may
        steer the edit."""
        if not (similar := self.eval_set.similar):
            return None
        rows = {name: self.plan.rows[name] for name in ("forget", "retain")}
        if {n: a.digest for n, a in rows.items()} != {n: a.digest for n, a in self.plan.surveyed.items()}:
            similar = self.find_similar("telling", False, rows)
        return File(similar, "telling.json")

    def attribute(self, label: str) -> Artifact:
        given = (self.plan.rows["forget"], self.plan.rows["retain"], self.telling)
        return attribute.run(label, self.original, *given, self.config.attribution, self.at_subject)

    def test(self, name: str, ctx: Context) -> None:
        self.models[name] = {p: self.scores(Tested(name, p, ctx.for_tests())) for p in self.config.precisions}

    def scores(self, model: Tested) -> Parts:
        plan, config, tester, (name, precision, ctx, _) = self.plan, self.config, self.tester, model
        main, tokens = precision == config.precisions[0], config.evaluation.max_new_tokens
        if main or name == "unlearned":
            parts = tester.routes(model, self.original if name != "original" else None)
        else:
            parts = {"probes": tester.ask(model, "probes" if self.eval_set.full else "accuracy")}
        if main and name == "original" and config.evaluation.require_known:
            # A dry run goes on to look up the steps that do not need these scores.
            with suppress(NotComputedError):
                check_known(ctx.store, self.eval_set, parts)
        parts["text"] = score_text.run(
            model.label("text"), ctx, self.eval_set.rows, self.eval_set.text, precision, tokens
        )
        parts |= tester.recall(model) if name == "original" else tester.attacks(model)
        if "muse" in plan.extras:
            parts["muse"] = score_muse.run(model.label("muse"), ctx, plan.extras["muse"], precision)
        if (checksum := plan.inputs.tasks_checksum) and name != "reference":
            settings = config.harness.model_copy(update={"tasks": tuple(plan.inputs.tasks)})
            given = plan.extras.get("instructions")
            parts["harness"] = score_tasks.run(model.label("harness"), ctx, settings, given, checksum, precision)
        return parts

    def look_again(self, edited: Context) -> Evidence:
        """Tests more of the rows that mansu supplies, if the first leave a bound unsettled."""
        store, eval_set, utility = self.ctx.store, self.eval_set, self.plan.more_utility
        supplied = ["utility"] * bool(utility) + ["similar"] * bool(eval_set.similar and not eval_set.full)
        evidence = Evidence(eval_set, self.models, supplied)
        lost = losses(evidence.tables(Reader(store, eval_set), set()), supplied)
        if not (sets := unsettled(lost, self.config.limits.accuracy_drop)):
            return evidence
        similar = self.find_similar("more-similar", full=True) if "similar" in sets else None
        more = MoreRows(eval_set, utility if "utility" in sets else None, similar)
        # A set of which no more is found has had its only look.
        exhausted = sets - {probe.set for probe in more.probes(store)}
        for name, ctx in (("original", self.ctx), ("unlearned", edited)):
            for precision, parts in self.models[name].items() if sets != exhausted else ():
                model = Tested(f"more-{name}", precision, ctx.for_tests())
                parts["more"] = replace(self.tester, table=more).ask(model, "probes")
        return Evidence(eval_set, self.models, [name for name in supplied if name not in exhausted], more)

    def conclude(
        self,
        edited: Context,
        circuit: list[str],
        augmented: Augmented | None,
        must_certify: bool,
        unasked: bool,
        folder: Path,
    ) -> Report:
        """Everything is taken from `edited`'s files and keyed by their hash. `circuit` are the matrices to count in.
        The forget rows are `unasked` if the edit was not trained on their questions."""
        plan, config, ctx, store = self.plan, self.config, self.ctx, self.ctx.store
        self.test("unlearned", edited)
        evidence, structures, certificate = self.look_again(edited), {}, None
        if plan.graph_config:
            # CAD compares the same pairs before and after, and an imported graph was made from others.
            baseline = self.attribute("cad-baseline") if "edges" in plan.extras else self.attribution
            rule = (self.layers, config.attribution.steps, self.at_subject)
            for label, name, other in (("cad", "unlearned", edited), ("cad-reference", "reference", self.reference)):
                if other:
                    structures[name] = compare_circuits.run(label, self.original, baseline, other.for_tests(), *rule)
            certificate = certify_files.run("certificate", ctx, edited, circuit, list(config.precisions))
        replies = self.replies(edited) if config.evaluation.replies else []
        ctx.kept.clear()
        edited.checkpoint.check_unchanged()
        rules = (must_certify, unasked, config.limits, config.scope, config.access)
        summary = summarise.run("report", ctx, evidence, augmented, structures, certificate, *rules)
        found = write_tables(store, summary, folder)
        about = {
            "circuit": self.write_circuit(folder) | {"edited": found["certificate"]["layers"]} if certificate else None,
            "warnings": found["warnings"] + plan.inputs.warnings,
            "model_files": edited.checkpoint.given_hashes,
            "shipped": edited.checkpoint.shipped,
            "replies": replies,
        }
        return found | about | ctx.described()

    def replies(self, edited: Context) -> list[dict[str, str]]:
        shown = (self.plan.surveyed["forget"], self.config.precisions[0], self.config.evaluation.replies)
        result = show_replies.run("replies", self.original, edited.for_tests(), *shown)
        return list(self.ctx.store.read_json(result, "replies.json"))

    def write_circuit(self, folder: Path) -> Report:
        (folder / "circuit.json").write_text(json.dumps(to_graph(self.plan.graph_config, self.edges, self.layers)))
        return {
            "layers": self.layers,
            "imported": "edges" in self.plan.extras,
            "layer_scores": self.layer_scores,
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
    config = config.with_scope(inputs.rows.get("forget", ()))
    edited, ctx = same_shape(ctx, config, config.model, config.revision), for_any_model(ctx)
    if edited.shipped or ctx.checkpoint.shipped:
        config = config.model_copy(update={"precisions": (SHIPPED,)})
    files = compare_files(ctx.checkpoint, edited)
    if not (files.changed or files.unmatched):
        raise InputError(f"{config.model} has the same weights as {config.base}, so there is no edit to audit.")
    planned = planner(config, ctx, inputs, MemoryCheck, edited)

    def run_steps(folder: Path) -> Report:
        plan = planned()
        depth = plan.graph_config.get("n_layers")
        changed = [n for n in layout_in(edited).linear_weights(range(depth)) if n in files.changed] if depth else []
        assessment = Assessment(plan, ctx, plan.reference, at_subject=True)
        return assessment.conclude(
            ctx.of(edited), changed, None, False, bool(config.subjects and not config.forget), folder
        )

    return Work(config, run_steps, render_report)
