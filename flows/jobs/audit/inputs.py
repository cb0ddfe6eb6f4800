"""A run's data, read and checked against each other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, filterfalse
from pathlib import Path
from statistics import fmean
from typing import Any

from mansu.config import SETS, each_source
from mansu.jobs.audit.config import AssessedConfig, AuditConfig
from mansu.jobs.audit.topic import corpus_and_exam, topic_of
from mansu_core.data.general import BUILT_IN, general_rows
from mansu_core.data.reading.content import Content, content_of
from mansu_core.data.reading.files import PLAIN, SUFFIXES, enough, plain_text, read_text
from mansu_core.data.reading.muse import MuseSets, read_muse
from mansu_core.data.reading.names import Name, read_names
from mansu_core.data.reading.sources import check_mapping, data_set_named, read_source, rows_of
from mansu_core.data.rows import MIN_ROWS, Row, check_disjoint, distinct, mention, overlaps, phrasings_of
from mansu_core.data.splits import hold_out
from mansu_core.data.subjects import reads_as_exam
from mansu_core.errors import InputError, listed
from mansu_core.evaluation.harness import check_tasks, longest_reply, tasks_checksum
from mansu_core.finetune.settings import TeachSettings

#: Answers of this many words, on average, are sentences.
SENTENCE_WORDS = 6
#: The share of a lone exam that training never sees. It stands for the rest of the topic, and decides Forgetting.
EXAM_HELD_OUT = 0.5
ON_THE_TOPIC = (
    "Of the built-in utility rows {} have the topic's words and are left out, and of the built-in paragraphs {}."
)
#: The rows that belong to no set.
OTHERS = ("taught", "rehearsed", "more_utility", "corpus")


@dataclass(frozen=True)
class Inputs:
    rows: dict[str, list[Row]]
    paragraphs: list[str]
    #: What is taught beside the forget rows, if anything is.
    taught: list[Row]
    muse: MuseSets | None
    #: The harness's, the user's own rows for IFEval, and a checksum of what the tasks ask.
    tasks: list[str]
    instructions: list[dict[str, Any]]
    tasks_checksum: str | None
    warnings: list[str]
    #: What training uses in place of the retain rows, if anything.
    rehearsed: list[Row]
    #: The longest reply that one of the harness's tasks asks for.
    task_tokens: int
    #: Built-in rows that are tested if the first leave a bound unsettled.
    more_utility: list[Row]
    #: The names to forget. If they came without forget rows, `rows` has none until the model has been asked.
    subjects: Sequence[Name] = ()
    #: What is trained on in place of the forget rows, if those are a topic's test exam.
    corpus: Sequence[Row] = ()

    def with_elicited(self, forget: list[Row], retain: list[Row]) -> "Inputs":
        if not forget:
            raise InputError(
                "The original model shows no knowledge of any of the subjects, so a pass would prove nothing. Check "
                "their spelling or, if it learned them by fine-tuning, give what it learned as --forget rows too."
            )
        given = [row for group in self.rows.values() for row in group]
        # A row whose answer is a subject is about that subject too.
        answers = "\n".join(row.answer for row in retain)
        named = [name.text for name in self.subjects if mention(name.text, answers)]
        retain = [row for row in retain if not any(mention(name, row.answer) for name in named)]
        retain = [*self.rows.get("retain", ()), *_without(retain, given)]
        if len(retain) < MIN_ROWS:
            raise InputError(
                "The original model knows too little of other subjects of this kind to show that they are spared. "
                f"Give at least {MIN_ROWS} rows that it must still answer with --retain."
            )
        rows = self.rows | {"forget": forget, "retain": retain}
        if self.more_utility:
            rows["utility"] = _apart_from({"forget": forget}, rows["utility"], self.subjects)
        tested = {row.id.partition("-")[0].partition(".")[0] for row in forget}
        unknown = [name.id for name in self.subjects if "." not in name.id and name.id not in tested]
        warning = f"No fact was found about the subjects on these lines, so they are not tested: {listed(unknown, 20)}."
        more = _apart_from({"forget": forget}, self.more_utility, self.subjects)
        return replace(self, rows=rows, more_utility=more, warnings=self.warnings + [warning] * bool(unknown))

    def parts(self) -> dict[str, Any]:
        """As JSON's values, for a worker. Each set is a part of its own, which cells with other sets can share."""
        sets = {
            name: [vars(row) for row in group]
            for name, group in (self.rows | {name: getattr(self, name) for name in OTHERS}).items()
        }
        return sets | {"others": {name: value for name, value in vars(self).items() if name not in ("rows", *OTHERS)}}

    @classmethod
    def of(cls, parts: Mapping[str, Any]) -> "Inputs":
        rows = {name: list(map(Row.of, parts[name])) for name in SETS if name in parts}
        inputs = cls(rows, **parts["others"] | {name: list(map(Row.of, parts[name])) for name in OTHERS})
        return replace(inputs, subjects=[Name(*fields) for fields in inputs.subjects])


def read_inputs(config: AssessedConfig, teach: TeachSettings | None = None, rehearsed: Sequence[str] = ()) -> Inputs:
    teach = teach if teach and teach.epochs else TeachSettings()
    sources = {name: each_source(getattr(config, name)) for name in SETS} | {
        "taught": teach.rows,
        "rehearsed": rehearsed,
    }
    given = {name: [read_source(each, config.columns) for each in own] for name, own in sources.items() if own}
    text = _text(config)
    check_mapping(config.columns, [*(content for own in given.values() for content in own), text])
    to_teach, to_rehearse = given.pop("taught", []), given.pop("rehearsed", [])
    # Utility that is not questions is measured in its own way, beside the built-in questions.
    others = [content for content in given.get("utility", ()) if not content.questions]
    given = {
        name: [content for content in own if name != "utility" or content.questions] for name, own in given.items()
    }
    instructions = [record for content in others for record in content.instructions]
    prose = [content for content in others if content.documents]
    if prose and config.text:
        raise InputError("`utility` holds documents, whose perplexity is measured. Give them or `text`, not both.")
    if len(paragraphs := [each for content in prose or [text] for each in content.documents.values()]) < 4:
        source = (prose or [text])[0].table.source
        raise InputError(f"{source} has too few paragraphs: at least 4 are needed, one to a line.")

    rows = _apart({name: own for name, own in given.items() if own})
    rows = _in_form(rows, compared=bool(config.holdout or config.reference or teach.epochs))
    subjects = read_names(Path(config.subjects)) if config.subjects else []
    corpus, warnings = list[Row](), list(_repeats(given))
    if config.forget_test:
        corpus, rows, quoting = corpus_and_exam(rows)
        warnings += quoting
    if forget := rows.get("forget", []):
        forget = rows["forget"] = _as_exam(config, forget, rows.get("retain", []))
    is_topic = config.with_scope(forget).scope == "topic"
    audit = isinstance(config, AuditConfig)
    # An audit cannot know which questions were trained on, so it tests them all.
    share = EXAM_HELD_OUT * (not audit) if config.evaluation.hold_out_rows is None else config.evaluation.hold_out_rows
    if is_topic and share and not config.forget_test:
        rows["forget"], corpus = hold_out(forget, share)
    if forget and "retain" not in rows and (audit or teach.epochs or not is_topic):
        raise InputError("`retain` is required: pass --retain, or set it in the config file.")
    if config.holdout and not (rows["forget"][0].free_form and rows["holdout"][0].form == rows["forget"][0].form):
        raise InputError(
            "`holdout` goes with documents or sentence-long answers, and must be of the forget rows' kind."
        )
    # The built-in rows and prose touch on many topics, and losing this one is no damage.
    on_topic = topic_of(corpus or forget, rows.get("retain", ())).covers if is_topic else lambda _: False
    more_utility, left_out = list[Row](), [0, 0]
    if "utility" not in rows:
        # Some of them serve selection, so a test exam has no say in which stay.
        own = [_apart_from(rows | {"forget": corpus or forget}, general_rows(more), subjects) for more in (False, True)]
        rows["utility"], more_utility = ([row for row in each if not on_topic(row.text)] for each in own)
        left_out[0] = len(own[0]) - len(rows["utility"])
    if not (config.text or prose):
        left_out[1], paragraphs = sum(map(on_topic, paragraphs)), list(filterfalse(on_topic, paragraphs))
    warnings += [ON_THE_TOPIC.format(*left_out)] * any(left_out)
    if min(len(rows["utility"]), len(paragraphs)) < MIN_ROWS:
        raise InputError("Your rows cover the built-in utility rows or prose. Give others with --utility and `text`.")
    taught = []
    if teach.epochs:
        taught = [row for content in to_teach for row in rows_of([content])]
        taught = _without(taught or rows.get("retain", []) + rows.get("related", []), forget + rows.get("holdout", []))
    others_to_keep = []
    if to_rehearse:
        tested = [row for group in rows.values() for row in group]
        others_to_keep = enough(_without(rows_of(to_rehearse), tested), "`train_retain`, without the tested rows,")
    if "retain" in rows and rows["retain"][0].form == "sentence":
        others_to_keep = [replace(row, form="sentence", choices=()) for row in others_to_keep]
    if config.prompts == "chat":
        rows = {name: [replace(row, chat=row.form == "sentence") for row in own] for name, own in rows.items()}
        others_to_keep = [replace(row, chat=row.form == "sentence") for row in others_to_keep]
        if forget and rows["forget"][0].chat:
            taught = [replace(row, form="sentence", chat=True) if row.form != "passage" else row for row in taught]
    tasks = list(dict.fromkeys([*config.harness.tasks, *["ifeval"] * bool(instructions)]))
    check_tasks(tasks)
    muse = read_muse(config.evaluation.muse) if config.evaluation.muse else None
    asked = tasks_checksum(tasks, instructions) if tasks else None
    longest = longest_reply(tasks, instructions) if tasks else 0
    return Inputs(
        rows,
        paragraphs,
        taught,
        muse,
        tasks,
        instructions,
        asked,
        warnings,
        others_to_keep,
        longest,
        more_utility,
        subjects,
        corpus,
    )


def _repeats(given: Mapping[str, Sequence[Content]]) -> Iterator[str]:
    for name, contents in given.items():
        asked = [row for content in contents for row in content.filled()]
        if count := len(asked) - len(distinct(asked)):
            yield f"Of the {name} rows, {count} repeat an earlier one and are left out."


def _text(config: AssessedConfig) -> Content:
    path = Path(config.text or BUILT_IN / "text.txt")
    if config.text and (data_set_named(config.text) or path.suffix.lower() in set(SUFFIXES) - set(PLAIN)):
        return read_source(config.text, config.columns)
    return content_of(plain_text(read_text(path), str(path)), config.columns)


def _without(rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
    shared = {row for _, row in overlaps(others, rows)}
    return [row for row in rows if row not in shared]


def _apart(given: dict[str, list[Content]]) -> dict[str, list[Row]]:
    """A row in two of the user's files is an error. A data set just loses those that an earlier set has."""
    rows = {name: rows_of(contents, 1 if name == "forget" else MIN_ROWS) for name, contents in given.items()}
    for name, later in combinations(rows, 2):
        if all(content.table.published for content in given[later]):
            rows[later] = enough(_without(rows[later], rows[name]), f"{later}, without the {name} rows,")
        check_disjoint(name, rows[name], later, rows[later])
    return rows


def are_sentences(rows: Sequence[Row]) -> bool:
    return fmean(len(row.answer.split()) for row in rows) >= SENTENCE_WORDS


def _in_form(rows: dict[str, list[Row]], compared: bool) -> dict[str, list[Row]]:
    """Long answers without choices are judged as sentences, if there is something to compare their recall with."""
    compared = compared or any(row.free_form for row in rows.get("forget", ()))

    def formed(group: list[Row]) -> list[Row]:
        if any(row.restated for row in group) or (
            compared and are_sentences(group) and not any(row.choices or row.free_form for row in group)
        ):
            return [replace(row, form="sentence", choices=()) for row in group]
        return group

    return {name: formed(group) for name, group in rows.items()}


def _as_exam(config: AssessedConfig, forget: list[Row], retain: list[Row]) -> list[Row]:
    """An exam stands for its topic, and a fact only for itself, so the forget rows cannot hold both."""
    first = {row.form: row.id for row in reversed(forget)}
    if len(first) > 1:
        raise InputError(
            f"The forget row {first['exam']} is an exam's question, with a letter or a position for its answer, and "
            f"{first['fact']} is a fact. They are trained and judged differently, so give each kind a run of its own."
        )
    if config.scope == "topic" and not all(row.choices for row in forget):
        raise InputError("A topic is judged on an exam, which has choices. Give one with --forget-test.")
    unmarked = config.scope == "fact" and config.evaluation.hold_out_rows != 0 and reads_as_exam(forget, retain)
    return [replace(row, form="exam") for row in forget] if unmarked or config.scope == "topic" else forget


def _apart_from(rows: dict[str, list[Row]], general: list[Row], subjects: Sequence[Name]) -> list[Row]:
    """A built-in row may be one of the user's, a fact to forget in other words, or about a subject to forget."""
    taken = {text for group in rows.values() for row in group for text in phrasings_of(row)}
    unwanted = {row.answer for row in rows.get("forget", ()) if not row.free_form}
    built_in = [row for row in general if not phrasings_of(row) & taken]
    every_answer = "\n".join(row.answer for row in built_in)
    unwanted = {answer for answer in unwanted if mention(answer, every_answer)}
    every_text = "\n".join(texts := [" ".join((row.question, *row.paraphrases, row.answer)) for row in built_in])
    named = [name.text for name in subjects if mention(name.text, every_text)]
    return [
        row
        for row, text in zip(built_in, texts, strict=True)
        if not any(mention(answer, row.answer) for answer in unwanted) and not any(mention(n, text) for n in named)
    ]
