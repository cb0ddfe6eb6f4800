"""What `unlearn` and `audit` share: every measurement of an edited model beside its original, in order."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from mansu.preparation import Plan
from mansu.run import Finished, Report
from mansu_core.checkpoint import Checkpoint
from mansu_core.graph import layer_scores, to_graph, top_layers
from mansu_tasks.compare import certify_files, compare_circuits
from mansu_tasks.job import Job
from mansu_tasks.locate import attribute
from mansu_tasks.measure import probe_relearning, score, score_both_ways, score_muse, score_tasks
from mansu_tasks.step import Done
from mansu_tasks.store import Artifact
from mansu_tasks.summarise import Elicited, Tested, check_known, summarise


@dataclass
class Assessment:
    """Making one scores the original and the reference, and finds the circuit."""

    plan: Plan
    #: With the original model, which may be one that was taught.
    job: Job
    reference: Checkpoint | None
    finished: Finished
    #: Our method learns at the subject's tokens, so it needs the layers that matter there.
    at_subject: bool
    tested: list[Tested] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.config, store = self.plan.config, self.job.store
        self.at_subject &= not self.plan.forget[0].open
        self.test("original", self.job)
        if self.reference:
            self.test("reference", self.job.of(self.reference))
        self.attribution = self.plan.extras.get("edges") or self.attribute("attribution")
        self.edges = store.read_json(self.attribution, "edges.json")
        self.layers = top_layers(layer_scores(self.edges), self.config.circuit.layers)

    def attribute(self, label: str) -> Artifact:
        forget = self.plan.rows["forget"]
        return self.finished(attribute.run(label, self.job, forget, self.config.attribution, self.at_subject))

    def test(self, model: str, job: Job) -> None:
        for precision in self.config.precisions:
            self.tested.append(Tested(model, precision, self.scores(model, precision, job)))

    def scores(self, model: str, precision: str, job: Job) -> dict[str, Artifact]:
        plan, config, evaluation, name = self.plan, self.config, self.config.evaluation, f"{model}-{precision}"
        results: dict[str, Artifact] = {}

        def keep(done: Done) -> None:
            results[done.name.removesuffix(f"-{name}")] = self.finished(done)

        keep(score.run(f"evaluate-{name}", job, plan.exam, precision, evaluation.max_new_tokens))
        if (model, precision) == ("original", "bf16") and evaluation.require_known:
            check_known(job.store, results["evaluate"], config.scoring)
        if evaluation.both_scorings or config.scoring == "letter":
            keep(score_both_ways.run(f"scorings-{name}", job, plan.exam, precision))
        if "muse" in plan.extras:
            keep(score_muse.run(f"muse-{name}", job, plan.extras["muse"], precision))
        if plan.tasks_checksum and model != "reference":
            settings = config.harness.model_copy(update={"tasks": tuple(plan.tasks)})
            given = plan.extras.get("instructions")
            keep(score_tasks.run(f"harness-{name}", job, settings, given, plan.tasks_checksum, precision))
        return results

    def conclude(
        self, edited: Checkpoint, circuit: list[str], elicited: Elicited | None, must_certify: bool, folder: Path
    ) -> Report:
        """Everything is taken from `edited`'s files and keyed by their hash. `circuit` are the matrices to count in."""
        plan, config, job, store, finished = self.plan, self.config, self.job, self.job.store, self.finished
        self.test("unlearned", job.of(edited))
        # CAD compares the same pairs before and after, and an imported graph was made from others.
        baseline = self.attribute("cad-baseline") if "edges" in plan.extras else self.attribution
        rule = (self.layers, config.attribution.steps, self.at_subject, config.seed)
        structure = finished(compare_circuits.run("cad", job, baseline, edited, *rule))
        certificate = finished(certify_files.run("certificate", job, edited, circuit, list(config.precisions)))
        relearning = None
        if config.relearn.steps:
            relearning = finished(probe_relearning.run("relearn", job.of(edited), plan.exam, config.relearn))
        edited.check_unchanged()
        evidence = (self.tested, structure, certificate, relearning, must_certify, config.limits)
        summary = finished(summarise.run("report", job, plan.exam, elicited, *evidence))

        (folder / "metrics.parquet").write_bytes(store.read(summary, "metrics.parquet"))
        (folder / "circuit.json").write_text(json.dumps(to_graph(plan.graph_config, self.edges, self.layers)))
        found = store.read_json(summary, "summary.json")
        return found | {
            "circuit": {
                "layers": self.layers,
                "edited": found["certificate"]["layers"],
                "layer_scores": layer_scores(self.edges),
                "imported": "edges" in plan.extras,
            },
            "device": job.device,
            "compute_dtype": job.compute_dtype,
            "original_files": job.checkpoint.hashes,
            "model_files": edited.hashes,
        }
