"""The steps that decide which weights may move: attribution and Fisher."""

import random

from safetensors.torch import save

from mansu_core.attribution import eap_ig
from mansu_core.deployment import deploy
from mansu_core.fisher import diagonal_fisher, frozen_masks
from mansu_core.items import answer_span
from mansu_core.pairs import make_pairs
from mansu_core.settings import AttributionSettings, FisherSettings
from mansu_tasks.job import Job
from mansu_tasks.payloads import dump_masks, read_rows
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, to_json


@step("attribution", sensitive=True)
def attribute(job: Job, forget: Artifact, settings: AttributionSettings, at_subject: bool) -> Files:
    model, codec = job.load()
    deploy(model, "bf16")
    pairs = make_pairs(codec, read_rows(job.store, forget), settings.pairs)
    scores_PSL = eap_ig(model, pairs, settings.steps, at_subject)
    return {
        "edges.json": to_json(scores_PSL.mean(0).tolist()),
        "pairs.json": to_json(pairs),
        "by_pair.safetensors": save({"scores": scores_PSL}),
    }


@step("fisher")
def protect(job: Job, retain: Artifact, layers: list[int], settings: FisherSettings) -> Files:
    model, codec = job.load()
    rows = read_rows(job.store, retain)
    rows = random.Random(0).sample(rows, min(settings.examples, len(rows)))
    examples = [answer_span(codec, row) for row in rows]
    frozen = frozen_masks(diagonal_fisher(model, model.layout.circuit_weights(layers), examples), settings.threshold)
    summary = {"examples": len(rows), "frozen_weights": sum(int(mask.sum()) for mask in frozen.values())}
    return {"frozen.safetensors": dump_masks(frozen), "summary.json": to_json(summary)}
