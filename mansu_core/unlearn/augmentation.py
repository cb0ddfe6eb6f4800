"""Training data that the original model writes itself, so that users need give each question only once."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from mansu_core.data.prompts import Codec, Prompt, Span, is_question
from mansu_core.data.rows import Row, mention
from mansu_core.data.subjects import SLOT, Subject, subjects_of
from mansu_core.evaluation.decoys import is_reserved
from mansu_core.evaluation.similar import listed_names, names_like
from mansu_core.models.generation import generate
from mansu_core.models.model import Model
from mansu_core.unlearn.relations import telling_relations

RESTATING = (
    "Who built this bridge? The Romans.\nFact: This bridge was built by the Romans.\n\n"
    "What is a wasp's number of legs? Six.\nFact: The number of legs of a wasp is six.\n\n"
)
#: Starts that make the model name the subject early, and find its own way to the answer.
LEAD_STARTS = (
    "{} has",
    "{}'s",
    "In {}, the",
    "For {}, it is the",
    "If you know {}, you know",
    "With {} comes the",
    "{} is linked to the",
)
OPENING_WORDS = "The In A It He She When After During This One Many On By For They As At Some Although There We"
LEAD_TOKENS, TEXTS, TEXT_TOKENS = 12, 66, 32
#: The most rows that write lead-ins for a question that many share, and the most retain rows that write any. The
#: others share the lead-ins of those that ask the same thing.
WRITERS, RETAIN_WRITERS = 64, 128
#: The names of the subjects' kind that the model lists.
LISTED = 384


@dataclass(frozen=True)
class Augmentation:
    #: For each forget row and then each retain row, the words with which the model led up to its answer.
    lead_ins: list[list[str]]
    #: Other things of the subjects' kind. The model should go on saying of them what it says now.
    neighbours: list[str]
    #: Samples of its general prose.
    texts: list[Span]
    #: Openings that lead to other facts about the forget rows' subjects, with SLOT for the subject.
    relations: list[str]
    #: For a topic, further prose, on which only validation measures perplexity.
    unseen_texts: Sequence[Span] = ()


def augment(model: Model, codec: Codec, forget: Sequence[Row], retain: Sequence[Row], seed: int) -> Augmentation:
    rows = [*forget, *retain]
    subjects = subjects_of(rows)
    context = model.config.max_position_embeddings

    def sample(prompts: list[Prompt], tokens: int, enough: Callable[[int, str], object], heat: float) -> list[Span]:
        def done(index: int, new: list[int]) -> bool:
            return new[-1] in codec.stops or bool(enough(index, codec.decode(new)))

        encoded = [codec.encode(prompt)[-max(1, context - tokens) :] for prompt in prompts]
        return list(map(Span, encoded, generate(model, encoded, tokens, done, [heat] * len(prompts), seed)))

    words = OPENING_WORDS.split()
    texts = sample([Prompt(words[n % len(words)]) for n in range(TEXTS)], TEXT_TOKENS, lambda *_: False, 1.0)
    lead_ins: list[list[str]] = [[] for _ in rows]
    if forget[0].free_form:
        return Augmentation(lead_ins, [], texts, [])

    by_template = defaultdict(list)
    for index in (i for i, row in enumerate(rows) if is_question(row.question) and not row.free_form):
        by_template[subjects[index].template].append(index)
    writers = sorted(index for own in by_template.values() for index in own[:WRITERS])
    asked = writers[: bisect_left(writers, len(forget)) + RETAIN_WRITERS]
    # For each reply: its row, its prompt, and the words that are put in the model's mouth.
    starts = [
        (i, Prompt(f"{RESTATING}{rows[i].question} {rows[i].answer.rstrip('.')}.\nFact:"), "") for i in asked[::2]
    ]
    starts += [(i, Prompt(rows[i].question, chat=True), "") for i in asked[1::2] * codec.chats]
    for number, i in enumerate(asked * 2):
        start = LEAD_STARTS[number % len(LEAD_STARTS)].format(subjects[i].text)
        starts.append((i, Prompt(f"{rows[i].question} {rows[i].answer.rstrip('.')}.\n\n{start}"), start))

    def enough(number: int, text: str) -> object:
        return "\n" in text or mention(rows[starts[number][0]].answer, text)

    replies = sample([prompt for _, prompt, _ in starts], LEAD_TOKENS, enough, 0.8)
    for (index, _, start), reply in zip(starts, replies, strict=True):
        lead_ins[index] += lead_in(start + codec.decode(reply.target), rows[index].answer, subjects[index])

    own = list(dict.fromkeys(subject.text for subject in subjects[: len(forget)]))
    named = list(dict.fromkeys(subject.text for subject in subjects if subject.text))
    similar = neighbours_of(own, [row.answer for row in forget], listed_names(model, codec, named, LISTED))
    relations = telling_relations(model, codec, own + similar) if forget[0].form == "fact" else []
    return Augmentation(lead_ins, similar, texts, relations)


def neighbours_of(subjects: Sequence[str], answers: Sequence[str], entries: Sequence[str]) -> list[str]:
    """Those that an edit may be shown. The reserved names are left for the test of similar subjects."""
    return names_like(subjects, answers, filterfalse(is_reserved, entries))


def lead_in(reply: str, answer: str, subject: Subject) -> list[str]:
    """The reply up to its answer, if it names the subject first: "The capital of SLOT is"."""
    found = mention(answer, reply)
    lead = reply[: found.start()] if found else ""
    if not lead.endswith(" ") or not any(mention(word, lead) for word in subject.words):
        return []
    named = mention(subject.text, lead)
    return [(lead[: named.start()] + SLOT + lead[named.end() :] if named else lead).strip()]
