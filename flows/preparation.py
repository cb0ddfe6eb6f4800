"""From checked files to a plan of small references. The last checks that need no weights happen here."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import AutoConfig

from mansu.config import UnlearnConfig
from mansu.inputs import Inputs
from mansu_core.errors import InputError
from mansu_core.evaluation import generation_budget
from mansu_core.graph import graph_config, read_graph
from mansu_core.items import held_out_items, with_choices
from mansu_core.prompts import Codec, load_codec
from mansu_core.rows import MIN_ROWS, Row
from mansu_core.settings import TrainSettings
from mansu_tasks.job import Job
from mansu_tasks.measure import Exam
from mansu_tasks.payloads import stage_rows
from mansu_tasks.store import Artifact

#: One utility row in three serves selection, up to this many, and the rest are test rows.
UTILITY_VALIDATION_ROWS = 64


@dataclass(frozen=True)
class Plan:
    config: UnlearnConfig
    job: Job
    train: TrainSettings
    #: What training and selection may see.
    forget: Artifact
    retain: Artifact
    utility: Artifact
    exam: Exam
    graph_config: dict[str, Any]
    imported_graph: Artifact | None

    def input_keys(self) -> list[str]:
        staged = [self.forget, self.retain, self.utility, self.exam.text, *self.exam.rows.values(), self.imported_graph]
        return sorted({artifact.key for artifact in staged if artifact})


def prepare(config: UnlearnConfig, job: Job, inputs: Inputs) -> Plan:
    checkpoint = job.checkpoint
    store, codec = job.store, load_codec(checkpoint.folder)
    model_config = AutoConfig.from_pretrained(checkpoint.folder).get_text_config()
    rows = {name: with_choices(group) for name, group in inputs.rows.items()}
    for name, group in rows.items():
        check_lengths(name, group, codec, model_config.max_position_embeddings, config)

    forget, tested, trained = rows["forget"], dict(rows), ["forget", "retain"]
    if share := config.evaluation.hold_out_rows:
        tested["forget"], forget = split(forget, round(share * len(forget)))
        trained.remove("forget")
        if min(len(forget), len(tested["forget"])) < MIN_ROWS:
            raise InputError(f"Too few rows: evaluation.hold_out_rows must leave {MIN_ROWS} forget rows on each side.")
    utility, tested["utility"] = split(rows["utility"], min(UTILITY_VALIDATION_ROWS, len(rows["utility"]) // 3))

    def without_paraphrases(group: Sequence[Row]) -> Artifact:
        return stage_rows(store, [replace(row, paraphrases=()) for row in group])

    cfg = graph_config(model_config)
    graph = store.stage("edges", read_graph(Path(config.circuit.graph), cfg)) if config.circuit.graph else None
    exam_rows = {name: stage_rows(store, group) for name, group in tested.items()}
    return Plan(
        config,
        job,
        config.train.for_method(config.method, len(forget)),
        without_paraphrases(forget),
        without_paraphrases(rows["retain"]),
        without_paraphrases(utility),
        Exam(exam_rows, trained, store.stage("text", inputs.paragraphs), config.scoring, codec.chats),
        cfg,
        graph,
    )


def split(rows: Sequence[Row], count: int) -> tuple[list[Row], list[Row]]:
    """The same split whatever the run's seed, so that seeds are tested on the same rows."""
    shuffled = random.Random(0).sample(rows, len(rows))
    return shuffled[:count], shuffled[count:]


def check_lengths(name: str, rows: Sequence[Row], codec: Codec, context: int, config: UnlearnConfig) -> None:
    # Both ways of testing a row, which between them cover its question and every paraphrase.
    for trained in (False, True):
        for item in held_out_items(name, rows, trained, config.scoring, codec.chats):
            lengths = [len(span.inputs) for span in codec.spans(item.prompt, item.candidates)]
            if item.free_prompt:
                room = generation_budget(codec, item.row.answer, config.evaluation.max_new_tokens)
                lengths.append(len(codec.encode(item.free_prompt)) + room)
            if max(lengths) > context:
                raise InputError(
                    f"The {name} row {item.row.id} makes a prompt of {max(lengths)} tokens with its answer, "
                    f"longer than the model's context of {context}. Shorten it."
                )
