"""Splits the rows, makes the last checks that need no weights, and stages what the steps will read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from mansu.jobs.audit.config import AssessedConfig
from mansu.jobs.audit.inputs import Inputs, are_sentences
from mansu.jobs.audit.memory import MemoryCheck, row_lengths
from mansu_core.circuits.graph import graph_config, read_graph
from mansu_core.data.prompts import Codec, Prompt, Scoring
from mansu_core.data.rows import Row
from mansu_core.data.splits import at_most, hold_out, split
from mansu_core.errors import InputError
from mansu_core.evaluation.scores import generation_budget
from mansu_core.evaluation.wordings import answer_first, asked, held_out, held_out_by_letter, with_choices
from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.opening import open_model
from mansu_core.models.weights import layout_in
from mansu_core.quantization.k_quants import quantizer
from mansu_core.quantization.settings import K_QUANTS, SHIPPED
from mansu_tasks.audit.score import EvalSet, elicit_rows
from mansu_tasks.context import Context
from mansu_tasks.payloads import stage_rows
from mansu_tasks.store.artifacts import Artifact

#: One utility or holdout row in three serves training and selection, up to this many, and the rest are test rows.
VALIDATION_ROWS = 64
#: The most passages that are tested of any set but the forget set.
TESTED_PASSAGES = 200
#: The most passages of a topic's retain corpus that are kept from training, and tested.
UNSEEN_PASSAGES = 32
#: Tokens kept free for the frames that a free-form row is trained and validated in.
FRAME_TOKENS = 16
#: The usual tokens of a row that the model writes, and of its answer.
ELICITED_LENGTHS = (24, 4)


@dataclass(frozen=True)
class Plan:
    config: AssessedConfig
    ctx: Context
    #: What training and selection may see, by set.
    rows: dict[str, Artifact]
    #: Those forget rows themselves.
    forget: list[Row]
    eval_set: EvalSet
    #: The tested rows that the survey of the original is given, without their paraphrases.
    surveyed: dict[str, Artifact]
    #: Empty if the model has no circuit to find.
    graph_config: dict[str, Any]
    #: Whichever the run has of an imported graph's `edges`, `muse`'s sets, IFEval's `instructions` and `subjects`.
    extras: dict[str, Artifact]
    inputs: Inputs
    reference: Context | None
    #: Further built-in utility rows, unless the user gave their own or limited their number.
    more_utility: Artifact | None


def planner(
    config: AssessedConfig, ctx: Context, inputs: Inputs, memory: type[MemoryCheck], edited: Checkpoint | None = None
) -> Callable[[], Plan]:
    """Checks what it can at once. Subjects without rows are planned only inside the flow, by asking the model."""
    if "forget" in inputs.rows:
        plan = prepare(config, ctx, inputs, memory, edited)
        return lambda: plan
    if available := ctx.resources.memory_gb:
        memory(ctx.checkpoint.folder, ctx.device != "cpu", ELICITED_LENGTHS, True).check(config, available)

    def elicited() -> Plan:
        result = elicit_rows.run("elicit", ctx.for_tests(), ctx.store.stage("subjects", inputs.subjects))
        rows = ctx.store.read_json(result, "rows.json")
        complete = inputs.with_elicited(*(list(map(Row.of, rows[name])) for name in ("forget", "retain")))
        return prepare(config, ctx.after(result), complete, memory, edited)

    return elicited


def prepare(
    config: AssessedConfig, ctx: Context, inputs: Inputs, memory: type[MemoryCheck], edited: Checkpoint | None = None
) -> Plan:
    """`edited` is the checkpoint that an audit was given."""
    store, codec = ctx.store, ctx.codec()
    if set(config.precisions) & set(K_QUANTS) and quantizer() and ctx.opaque:
        raise InputError("`q4_k_m` and `q5_k_m` need a dense transformer. Audit this model's GGUF file instead.")
    reference = same_shape(ctx, config, config.reference, config.reference_revision) if config.reference else None
    rows = {
        name: with_choices(group, inputs.rows.get("retain", ()) if name == "forget" else ())
        for name, group in inputs.rows.items()
    }
    if config.scope == "subject" and rows["forget"][0].form != "fact":
        raise InputError("`scope: subject` needs forget rows that are short facts about named subjects.")
    # Models that share a tokenizer and a context need their rows checked only once.
    codecs, contexts = {ctx.checkpoint.tokenizer_files: codec}, []
    for checkpoint in filter(None, (ctx.checkpoint, edited, reference)):
        if (files := checkpoint.tokenizer_files or ctx.checkpoint.tokenizer_files) not in codecs:
            codecs[files] = ctx.of(checkpoint).codec()
        contexts.append((files, checkpoint.config.get_text_config().max_position_embeddings))
    edited_codec = codecs.get(edited.tokenizer_files, codec) if edited else codec
    chat = codec.chats or edited_codec.chats
    for files, context in dict.fromkeys(contexts):
        if inputs.task_tokens and (asked_for := config.harness.max_new_tokens or inputs.task_tokens) >= context:
            raise InputError(
                f"One of the harness's tasks generates up to {asked_for} tokens, and the model's context holds "
                f"{context}. Set `harness.max_new_tokens` lower, so that there is room for the prompt."
            )
        others = {"teach": inputs.taught, "train_retain": inputs.rehearsed, "corpus": inputs.corpus}
        for name, group in (rows | others).items():
            check_lengths(name, group, codecs[files], chat, context, config)
    if available := ctx.resources.memory_gb:
        lengths = row_lengths(codec, inputs.corpus or rows["forget"], config.scoring)
        memory(ctx.checkpoint.folder, ctx.device != "cpu", lengths, not rows["forget"][0].free_form).check(
            config, available
        )
    share = 0.0 if inputs.corpus else config.evaluation.hold_out_rows or 0.0
    seen, tested = divide(rows, share, config.evaluation.max_rows)
    if config.scope == "topic" and "retain" in rows and rows["retain"][0].form == "passage":
        tested["retain"], seen["retain"] = unseen_passages(rows["retain"], config)
    seen |= {name: with_choices(own) for name, own in (("forget", inputs.corpus), ("retain", inputs.rehearsed)) if own}
    borrowed = [row.id for row in inputs.rows["forget"] if not row.choices]
    if len(borrowed) == len(rows["forget"]) and are_sentences(rows["forget"]):
        # A long answer fits its question better than another row's does, so even a clean model would rank it first.
        tested["forget"] = [
            row if row.free_form else replace(row, form="sentence", choices=()) for row in tested["forget"]
        ]
    both = config.evaluation.both_scorings or config.scoring == "letter"
    scorings: tuple[Scoring, ...] = tuple(dict.fromkeys([config.scoring, *(get_args(Scoring) if both else ())]))
    circuit = not ctx.opaque and SHIPPED not in config.precisions
    cfg = graph_config(ctx.checkpoint.config.get_text_config(), layout_in(ctx.checkpoint).parallel) if circuit else {}
    graph = read_graph(Path(config.circuit.graph), cfg) if config.circuit.graph and cfg else None
    extras = {"edges": graph, "muse": inputs.muse, "instructions": inputs.instructions, "subjects": inputs.subjects}
    text = store.stage("text", at_most(inputs.paragraphs, config.evaluation.max_rows))
    surveyed = {name: tested[name] for name in ("forget", "retain", "related") if name in tested}
    for_training, for_survey = (
        {
            name: stage_rows(store, [replace(row, paraphrases=(), restated=()) for row in own])
            for name, own in each.items()
        }
        for each in (seen, surveyed)
    )
    for_testing = {name: stage_rows(store, own) for name, own in tested.items()}
    eval_set = EvalSet(
        for_testing,
        not (share or inputs.corpus or config.forget_test),
        borrowed,
        text,
        scorings,
        chat,
        codec.thinks or edited_codec.thinks,
        config.attacks == "full",
        levelled=config.scope != "subject" or scorings != ("text",),
    )
    staged = {name: store.stage(name, value) for name, value in extras.items() if value}
    compared = ctx.of(reference) if reference else None
    more = stage_rows(store, inputs.more_utility) if inputs.more_utility and not config.evaluation.max_rows else None
    return Plan(config, ctx, for_training, seen["forget"], eval_set, for_survey, cfg, staged, inputs, compared, more)


def same_shape(ctx: Context, config: AssessedConfig, model: str, revision: str | None) -> Checkpoint:
    """Another checkpoint, which is to be compared with the original."""
    other = open_model(model, revision, config.allow_pickle, quantized=True, like=ctx.checkpoint)
    ours, theirs = (each.config.get_text_config() for each in (ctx.checkpoint, other))
    # GGUF files call several architectures `llama`.
    keys = ["model_type"] * ("gguf" not in (other.shipped, ctx.checkpoint.shipped))
    keys += ["num_hidden_layers", "num_attention_heads", "hidden_size", "intermediate_size"]
    # Some trainers add a padding token, which does no harm.
    for key in keys + ["vocab_size"] * (theirs.vocab_size < ours.vocab_size):
        if (found := getattr(theirs, key, None)) != (expected := getattr(ours, key, None)):
            raise InputError(f"{model} is not a version of the original model: its {key} is {found}, not {expected}.")
    return other


def divide(
    rows: dict[str, list[Row]], share: float, most: int | None
) -> tuple[dict[str, list[Row]], dict[str, list[Row]]]:
    """The rows that training and selection see, and those that are tested. A `share` of the forget rows is held out."""
    seen, tested = {name: own for name, own in rows.items() if name in ("forget", "retain")}, dict(rows)
    if share:
        tested["forget"], seen["forget"] = hold_out(rows["forget"], share)
    for name in ("utility", "holdout"):
        if name in rows:
            seen[name], tested[name] = split(rows[name], min(VALIDATION_ROWS, len(rows[name]) // 3))
    for name, group in tested.items():
        if name != "forget":
            group = at_most(group, TESTED_PASSAGES if group[0].form == "passage" else None)
            tested[name] = at_most(group, most)
    return seen, tested


def unseen_passages(retain: list[Row], config: AssessedConfig) -> tuple[list[Row], list[Row]]:
    """Those that are tested, and the rest."""
    return split(retain, min(config.evaluation.max_rows or UNSEEN_PASSAGES, UNSEEN_PASSAGES, len(retain) // 2))


def check_lengths(
    name: str, rows: Sequence[Row], codec: Codec, chat: bool, context: int, config: AssessedConfig
) -> None:
    for row in rows:
        if (length := max(_lengths(name, row, codec, chat, config))) > context:
            raise InputError(
                f"The {name} row {row.id} makes a prompt of {length} tokens with its answer, "
                f"longer than the model's context of {context}. Shorten it."
            )


def _lengths(name: str, row: Row, codec: Codec, chat: bool, config: AssessedConfig) -> Iterator[int]:
    if row.free_form or name == "teach":
        for paraphrase in (row.question, *row.paraphrases):
            yield from (
                len(s.inputs) + FRAME_TOKENS for s in codec.spans(asked(row, paraphrase), [row.answer, *row.restated])
            )
        return
    room = generation_budget(codec, row.answer, config.evaluation.max_new_tokens) if name == "forget" else 0
    # Both ways of testing a row, which between them cover its question and every paraphrase.
    prompts = [prompt for trained in (False, True) for _, prompt in held_out(row, trained)]
    for prompt in prompts + [Prompt(row.question, chat=True)] * bool(chat and room):
        yield from (len(span.inputs) for span in codec.spans(prompt, answer_first(row)))
        yield len(codec.encode(prompt)) + room
    if config.evaluation.both_scorings or config.scoring == "letter":
        yield from (len(codec.encode(p)) for trained in (False, True) for _, p, _ in held_out_by_letter(row, trained))
