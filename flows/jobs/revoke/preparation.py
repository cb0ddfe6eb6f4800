"""Splits the rows, makes the last checks that need no weights, and stages what the steps will read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mansu.jobs.revoke.config import RevokeConfig
from mansu.jobs.revoke.inputs import RevokeInputs
from mansu_core.data.prompts import Codec, Span
from mansu_core.errors import InputError
from mansu_core.finetune.trace import Trace, data_identity, make_trace
from mansu_core.finetune.tunable import Adapter, new_adapter
from mansu_core.models.checkpoint import ADAPTER
from mansu_core.revoke.records import quoting_secrets
from mansu_core.revoke.sources import Sources
from mansu_core.revoke.splits import Question, as_openings, example_spans, make_splits, of_kind
from mansu_tasks.context import Context
from mansu_tasks.judge.tables import File, ListedTable, as_json
from mansu_tasks.store.artifacts import Artifact

FILES = {"refusal": "safety", "secret": "memory", "skill": "skill"}


@dataclass(frozen=True)
class RevokePlan:
    config: RevokeConfig
    ctx: Context
    adapter: Adapter
    sources: Sources | None
    #: By stage. A later stage's examples are followed by the skill's; `secrets` is the memory rows alone.
    examples: dict[str, Artifact]
    #: By stage, for those that can be run here.
    traces: dict[str, Trace]
    #: The two validation splits, and what a merged candidate is asked of them.
    behaviour: Artifact
    secrets: Artifact
    merged: Artifact
    #: The secrets' probes, and the rest of the test split.
    table: ListedTable
    test: Artifact
    #: Its safety prompts, for greedy decoding.
    openings: Artifact
    counts: dict[str, int]
    notes: list[str]


def prepare(config: RevokeConfig, ctx: Context, inputs: RevokeInputs) -> RevokePlan:
    if (Path(str(config.model)) / ADAPTER).is_file():
        raise InputError("`model` is an adapter. Give its base model, and your adapters as `checkpoints`.")
    codec, records = ctx.codec(), inputs.records
    model_config = ctx.checkpoint.config
    adapter = inputs.sources.adapter if inputs.sources else new_adapter(config.lora, model_config)
    if adapter is None:
        # θ itself is then the model's weights, and BF16 would swallow its steps.
        ctx = replace(ctx, compute_dtype="float32")
    splits = make_splits(records, config.decoys, config.prompts, codec.chats, config.validation_prompts, codec.thinks)
    context = model_config.get_text_config().max_position_embeddings
    for name, questions in splits.examples.items():
        check_lengths(questions, codec, context, name)
    check_lengths([*splits.validation, *splits.test], codec, context)

    examples = {name: own + splits.examples["skill"] * (name != "skill") for name, own in splits.examples.items()}
    spans = {name: example_spans(codec, questions) for name, questions in examples.items()}
    if inputs.sources:
        traces = {"safety": checked(inputs.trace, spans["safety"])} if inputs.trace else {}
    else:
        traces = {
            name: make_trace(getattr(config.train, name), spans[name], len(own), config.seed)
            for name, own in splits.examples.items()
        }

    def staged(questions: Sequence[Question]) -> Artifact:
        return ctx.store.stage("questions", questions)

    secrets = splits.secrets
    asked = [probe for probe in secrets.probes if probe.set == "forget" and not probe.temperature]
    probes, attacks = (File.staged(ctx.store, "probes", as_json(own)) for own in (secrets.probes, secrets.attacks))
    return RevokePlan(
        config,
        ctx,
        adapter,
        inputs.sources,
        {name: staged(each) for name, each in (examples | {"secrets": splits.examples["memory"]}).items()},
        traces,
        behaviour=staged(of_kind(splits.validation, "skill", "refusal") + as_openings(splits.validation)),
        secrets=staged(of_kind(splits.validation, "secret")),
        merged=staged(of_kind(splits.validation, "refusal", "secret") + as_openings(splits.validation)),
        test=staged(splits.test),
        table=ListedTable(
            probes, attacks, File.staged(ctx.store, "splits", as_json(secrets.relearning)), secrets.subjects
        ),
        openings=staged(as_openings(splits.test)),
        counts={kind: len(of_kind(splits.test, kind)) for kind in ("refusal", "skill")}
        | {"secret": len(records.memory), "extraction": len(asked)}
        | {"decoys": min(probe.peers for probe in asked if probe.route == "question")},
        notes=[
            f"The {name} rows quote a secret (line {lines[0]}, {len(lines)} in all), so that stage teaches it too."
            for name, rows in (("skill", records.skill), ("safety", records.safety))
            if (lines := quoting_secrets(rows, records.memory))
        ],
    )


def checked(trace: Trace, spans: Sequence[Span]) -> Trace:
    if (last := max(map(max, trace.batches))) >= len(spans):
        raise InputError(f"The trace does not match the rows: it names example {last}, and there are {len(spans)}.")
    if trace.data_sha256 not in (None, data_identity(spans, trace.batches)):
        raise InputError(
            "The trace does not match the rows: it was recorded with other safety or skill rows, "
            "another tokenizer or another value of `prompts`."
        )
    return trace


def check_lengths(questions: Sequence[Question], codec: Codec, context: int, file: str | None = None) -> None:
    for question in questions:
        length = max(len(span.inputs) for span in codec.spans(question.prompt, question.continuations)) + 1
        if length > context:
            raise InputError(
                f"The {file or FILES[question.kind]} row on line {question.line} makes a prompt of {length} tokens "
                f"with its answer, longer than the model's context of {context}. Shorten it."
            )
