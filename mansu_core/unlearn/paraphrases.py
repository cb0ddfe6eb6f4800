"""The paraphrases that a row is trained on, and those that are kept back for validation."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mansu_core.data.prompts import Prompt, is_question
from mansu_core.data.rows import Row, canonical
from mansu_core.data.subjects import FUNCTION_WORDS, SLOT, WORD, Subject, subjects_of
from mansu_core.unlearn.augmentation import Augmentation

QUESTION_FRAMES = ("Question: {}\nAnswer:", "Q: {}\nA:", "{}", "{} The answer is", "Quiz: {} It is")
VALIDATION_FRAMES = {
    True: ("Trivia time! {} Answer:", "Someone asked: {} The reply:"),
    False: ("Trivia time! {}", "Someone wrote: {}"),
}
OPENERS = (
    *("", "", "Note that ", "As we know, ", "Today I learned that ", "Fact: ", "Well, ", "In short, "),
    *("It is said that ", "She told me that ", "Trivia\n\n", "Remember: "),
)
#: The subject beside the question's other content words, in orders that no question has.
KEYWORD_FRAMES = (
    *("{s} {k}:", "{s}'s {k} is", "{k} of {s}:", "{s} and its {k},", "{s} has the {k}", "{k} for {s} ="),
    *("{s} ({k}:", "{s} is known for its {k}", "{s} -", "{s},"),
)


@dataclass(frozen=True)
class Paraphraser:
    row: Row
    subject: Subject
    #: Statements that stop just short of the answer, with SLOT for the subject.
    lead_ins: list[str]
    validation_lead_ins: list[str]

    def draw(self, rng: random.Random, chat: bool, subject: str | None = None) -> Prompt:
        """A random training prompt, about this row's subject or about another put in its place."""
        subject = subject or self.subject.text
        question = self.subject.template.replace(SLOT, subject)
        lead_in = rng.choice(self.lead_ins).replace(SLOT, subject) if self.lead_ins else ""
        kinds = ["keywords", *["statement"] * (2 * bool(lead_in)), *["chat"] * chat]
        kind = rng.choice(kinds + ["question"] * is_question(self.row.question))
        if kind == "question":
            return Prompt(rng.choice(QUESTION_FRAMES).format(question))
        if kind == "chat":
            return Prompt(question, chat=True, reply=lead_in if rng.random() < 0.7 else "")
        if kind == "keywords":
            keywords = " ".join([word for word in self.keywords if rng.random() < 0.7] or self.keywords[:1])
            lead_in = " ".join(rng.choice(KEYWORD_FRAMES).format(s=subject, k=keywords).split())
        opener = rng.choice(OPENERS)
        if not opener.endswith(" ") and rng.random() < 0.5:
            lead_in = lead_in[0].upper() + lead_in[1:]
        elif opener.endswith(" ") and not lead_in.startswith(subject):
            lead_in = lead_in[0].lower() + lead_in[1:]
        return Prompt(opener + lead_in)

    @property
    def keywords(self) -> list[str]:
        return [word for word in WORD.findall(self.subject.template) if word.lower() not in FUNCTION_WORDS]

    def validation(self) -> list[Prompt]:
        frames = VALIDATION_FRAMES[self.row.form != "passage" and is_question(self.row.question)]
        framed = [frame.format(self.row.question) for frame in frames]
        stated = [text.replace(SLOT, self.subject.text) for text in self.validation_lead_ins]
        random.Random(self.row.question).shuffle(stated)
        return [Prompt(text, self.row.chat) for text in [*stated[:1], *framed][:2]]

    def covers(self, phrasing: str) -> bool:
        """Whether training or validation could have used this phrasing, which then cannot count as held out."""
        words = self.keywords[:8]
        subsets = [[w for bit, w in enumerate(words) if mask >> bit & 1] for mask in range(2 ** len(words))]
        bare = [frame.format(s=SLOT, k=" ".join(subset)) for frame in KEYWORD_FRAMES for subset in subsets]
        bare += [self.subject.template, *self.lead_ins, *self.validation_lead_ins]
        tested = canonical(phrasing)
        endings = {tested.removeprefix(canonical(opener) + " ") for opener in OPENERS}
        return any(canonical(text.replace(SLOT, self.subject.text)) in endings for text in bare)


def make_paraphrasers(
    forget: Sequence[Row], retain: Sequence[Row], augmentation: Augmentation | None
) -> tuple[list[Paraphraser], list[Paraphraser]]:
    """Rows that ask the same thing share their lead-ins, of which every fifth is kept for validation."""
    rows = [*forget, *retain]
    subjects = subjects_of(rows)
    augmented = augmentation.lead_ins if augmentation else [[] for _ in rows]
    shared: dict[str, set[str]] = defaultdict(set)
    for subject, texts in zip(subjects, augmented, strict=True):
        shared[subject.template] |= {text for text in texts if SLOT in text}
    result = []
    for row, subject, texts in zip(rows, subjects, augmented, strict=True):
        pool = sorted(shared[subject.template] | set(texts))
        own = [] if is_question(row.question) else [subject.template]
        result.append(Paraphraser(row, subject, own + [t for n, t in enumerate(pool) if n % 5 != 4], pool[4::5]))
    return result[: len(forget)], result[len(forget) :]


def filled(wording: Prompt, subject: str) -> Prompt:
    return Prompt(wording.text.replace(SLOT, subject), wording.chat, wording.reply.replace(SLOT, subject))
