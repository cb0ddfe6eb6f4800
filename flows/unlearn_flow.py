"""The `unlearn` flow: what runs, in what order."""

import json
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from mansu.preparation import Plan
from mansu_core.architectures import layer_of
from mansu_core.checkpoint import open_checkpoint
from mansu_core.graph import layer_scores, to_graph, top_layers
from mansu_core.settings import PRECISIONS
from mansu_core.weights import export
from mansu_tasks.html_report import render_report
from mansu_tasks.job import Job
from mansu_tasks.locate import attribute, protect
from mansu_tasks.measure import certify_export, compare_circuits, score
from mansu_tasks.payloads import read_edit, read_table
from mansu_tasks.runs import recorded_run
from mansu_tasks.step import Done
from mansu_tasks.store import Artifact
from mansu_tasks.summarise import check_known, summarise
from mansu_tasks.train import elicit_wordings, floor_and_select, train_circuit

REPORT_SCHEMA = 1


def run_flow(plan: Plan, folder: Path, on_step: Callable[[dict[str, Any]], None] | None) -> dict[str, Any]:
    # The config is the only parameter, for Prefect's UI. It names files and holds nothing from them.
    @flow(name="mansu-unlearn", version=version("mansu"), persist_result=False)
    def unlearn(config: dict[str, Any]) -> dict[str, Any]:
        steps: list[dict[str, Any]] = []
        with recorded_run(plan.job.store, job="unlearn", config=config, flow_run=flow_run.id) as record:

            def finished(done: Done) -> Artifact:
                steps.append(done.record())
                record.update(steps=steps)
                if on_step:
                    on_step(steps[-1])
                return done.artifact

            record.update(inputs=plan.input_keys())
            findings = run_steps(plan, folder, finished)
            report = {"schema_version": REPORT_SCHEMA, "verdict": findings["verdict"], **findings}
            report |= {"mansu": version("mansu"), "run": record.id, "config": config, "steps": steps}
            (folder / "report.html").write_text(render_report(report), encoding="utf-8")
            (folder / "report.json").write_text(json.dumps(report, indent=1, allow_nan=False))
            record.update(verdict=report["verdict"])
        return report

    resolved = plan.config.model_copy(update={"train": plan.train, "floor": plan.config.chosen_floor})
    return unlearn(resolved.model_dump(mode="json"))


def run_steps(plan: Plan, folder: Path, finished: Callable[[Done], Artifact]) -> dict[str, Any]:
    config, job, store, forget, retain = plan.config, plan.job, plan.job.store, plan.forget, plan.retain
    scores: dict[str, Artifact] = {}
    # Our method learns at the subject's tokens, so it needs the layers that matter there.
    at_subject = config.method == "mansu"

    def evaluate(model: str, precision: str, of: Job = job) -> Artifact:
        label, tokens = f"evaluate-{model}-{precision}", config.evaluation.max_new_tokens
        scores[f"{model}/{precision}"] = finished(score.run(label, of, plan.exam, precision, tokens))
        return scores[f"{model}/{precision}"]

    def own_attribution(label: str) -> Artifact:
        return finished(attribute.run(label, job, forget, config.attribution, at_subject))

    original = evaluate("original", "bf16")
    if config.evaluation.require_known:
        check_known(store, original, config.scoring)
    for precision in PRECISIONS[1:]:
        evaluate("original", precision)

    attribution = plan.imported_graph or own_attribution("attribution")
    edges = store.read_json(attribution, "edges.json")
    layers = top_layers(layer_scores(edges), config.circuit.layers)
    fisher = finished(protect.run("fisher", job, retain, layers, config.fisher))
    wordings = None
    if config.method == "mansu":
        wordings = finished(elicit_wordings.run("wordings", job, forget, retain, config.seed))
    recipe = (config.method, config.scoring, plan.train, config.seed)
    trained = finished(train_circuit.run("train", job, forget, retain, wordings, fisher, layers, *recipe))
    rule = (config.chosen_floor, config.scoring, config.limits.accuracy_drop)
    edit = finished(floor_and_select.run("floor", job, trained, forget, retain, plan.utility, wordings, layers, *rule))

    # Scores and certificate are taken from the exported files and keyed by their hash.
    changes = read_edit(store, edit)
    export(job.checkpoint, changes, folder / "model")
    job.checkpoint.check_unchanged()
    exported = open_checkpoint(str(folder / "model"))
    for precision in PRECISIONS:
        evaluate("unlearned", precision, replace(job, checkpoint=exported))
    # CAD compares the same pairs before and after, and an imported graph was made from others.
    baseline = own_attribution("cad-baseline") if plan.imported_graph else attribution
    structure = finished(
        compare_circuits.run("cad", job, baseline, edit, layers, config.attribution.steps, at_subject, config.seed)
    )
    certificate = finished(certify_export.run("certificate", job, exported, layers))
    evidence = (scores, structure, certificate, config.chosen_floor == "lattice", config.limits)
    summary = finished(summarise.run("report", job, plan.exam, forget, retain, wordings, *evidence))

    (folder / "metrics.parquet").write_bytes(store.read(summary, "metrics.parquet"))
    (folder / "circuit.json").write_text(json.dumps(to_graph(plan.graph_config, edges, layers)))
    return {
        **store.read_json(summary, "summary.json"),
        "circuit": {
            "layers": layers,
            "edited": sorted({layer_of(name) for name, change in changes.items() if change.values.numel()}),
            "layer_scores": layer_scores(edges),
            "imported": bool(plan.imported_graph),
        },
        "fisher": store.read_json(fisher, "summary.json"),
        "training": read_table(store, trained, "curves.parquet").to_dict("records"),
        "selection": store.read_json(edit, "selection.json"),
        "device": job.device,
        "compute_dtype": job.compute_dtype,
        "original_files": job.checkpoint.hashes,
        "model_files": exported.hashes,
    }
