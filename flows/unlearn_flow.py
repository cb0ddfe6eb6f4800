"""The `unlearn` flow: what runs, in what order."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

from mansu.config import UnlearnConfig
from mansu.inputs import Inputs
from mansu.preparation import Plan, prepare
from mansu.run import Finished, Report, Work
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
from mansu_tasks.store import Artifact
from mansu_tasks.summarise import check_known, summarise
from mansu_tasks.train import elicit_wordings, floor_and_select, train_circuit


def unlearn_work(config: UnlearnConfig, job: Job, inputs: Inputs) -> Work:
    plan = prepare(config, job, inputs)
    resolved = config.model_copy(update={"train": plan.train, "floor": config.chosen_floor})
    return Work("unlearn", resolved.model_dump(mode="json"), plan.input_keys(), partial(run_steps, plan), render_report)


def run_steps(plan: Plan, folder: Path, finished: Finished) -> Report:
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
