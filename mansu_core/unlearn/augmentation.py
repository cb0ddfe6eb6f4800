"""Training data that the original model writes itself, so that users need give each question only once."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mansu_core.data.prompts import Codec, Prompt, Span, is_question
from mansu_core.data.rows import Row, mention
from mansu_core.data.subjects import SLOT, Subject, subjects_of
from mansu_core.models.generation import generate
from mansu_core.models.model import Model

RESTATING = (
    "Who built this bridge? The Romans.\nFact: This bridge was built by the Romans.\n\n"
    "What is a wasp's number of legs? Six.\nFact: The number of legs of a wasp is six.\n\n"
)
OPENING_WORDS = "The In A It He She When After During This One Many On By For They As At Some Although There We"
REMARK_FRAMES = ("Facts about {}:", "When I think of {},", "Did you know that {}")
LEAD_TOKENS, LISTS, TEXTS, TEXT_TOKENS, REMARK_TOKENS = 18, 48, 66, 32, 14
#: The most retain rows that are augmented, which is about as many as training draws by default. The others share the
#: lead-ins of any that ask the same thing.
FEWEST_RETAINED, RETAINED_PER_FACT = 288, 9


@dataclass(frozen=True)
class Augmentation:
    #: For each forget row and then each retain row, the words with which the model led up to its answer.
    lead_ins: list[list[str]]
    #: Other things of the subjects' kind. The model should go on saying of them what it says now.
    neighbours: list[str]
    #: Samples of its general prose.
    texts: list[Span]
    #: The same, of what else it has to say about the forget rows' subjects.
    remarks: list[Span]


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

    kept, most = range(len(forget), len(rows)), max(FEWEST_RETAINED, RETAINED_PER_FACT * len(forget))
    written = [*range(len(forget)), *sorted(random.Random(seed).sample(kept, min(most, len(kept))))]
    asked = [i for i in written if is_question(rows[i].question) and not rows[i].free_form]
    prompts = [Prompt(f"{RESTATING}{rows[i].question} {rows[i].answer.rstrip('.')}.\nFact:") for i in asked]
    if codec.chats:
        prompts += [Prompt(rows[i].question, chat=True) for i in asked]
        asked *= 2
    replies = sample(prompts, LEAD_TOKENS, lambda n, text: "\n" in text or mention(rows[asked[n]].answer, text), 0.9)
    for index, reply in zip(asked, replies, strict=True):
        lead_ins[index] += lead_in(codec.decode(reply.target), rows[index].answer, subjects[index])

    rng = random.Random(seed)
    named = [subject.text for subject in subjects if subject.text]
    lists = [Prompt(", ".join(rng.sample(named, min(6, len(named)))) + ",") for _ in range(LISTS)]
    listed = sample(lists, LEAD_TOKENS, lambda _, text: "\n" in text, 1.0)

    own = subjects[: len(forget)]
    remarks = sample(
        [Prompt(f.format(s.text)) for s in own for f in REMARK_FRAMES], REMARK_TOKENS, lambda *_: False, 0.8
    )
    answers = [row.answer for row in forget for _ in REMARK_FRAMES]
    remarks = [
        span for span, answer in zip(remarks, answers, strict=True) if not mention(answer, codec.decode(span.target))
    ]
    return Augmentation(
        lead_ins, neighbours([codec.decode(span.target) for span in listed], forget, own), texts, remarks
    )


def lead_in(reply: str, answer: str, subject: Subject) -> list[str]:
    """The reply up to its answer, if it names the subject first: "The capital of SLOT is"."""
    found = mention(answer, reply)
    lead = reply[: found.start()] if found else ""
    if not lead.endswith(" ") or not any(mention(word, lead) for word in subject.words):
        return []
    named = mention(subject.text, lead)
    return [(lead[: named.start()] + SLOT + lead[named.end() :] if named else lead).strip()]


def neighbours(listed: Sequence[str], forget: Sequence[Row], subjects: Sequence[Subject]) -> list[str]:
    """The entries of the lists that the model continued, less anything that touches a forget row."""
    entries = {entry.strip() for text in listed for entry in text.split("\n")[0].split(",")[:-1]}
    unwanted = {subject.text for subject in subjects} | {row.answer for row in forget}
    return sorted(
        entry
        for entry in entries
        if 0 < len(entry.split()) < 5 and not any(mention(text, entry) or mention(entry, text) for text in unwanted)
    )
