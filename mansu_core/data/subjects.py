"""What each row is about, found without annotation: the words that tell it from the other rows."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from mansu_core.data.rows import MIN_ROWS, UNSPACED, Row, mention

#: Stands for the subject in a template. No typed text holds it.
SLOT = "\0"
WORD = re.compile(r"\w+(?:-\w+)*")
#: The same, but in a script without spaces each character stands alone.
UNIT = re.compile(rf"(?=\w)[{UNSPACED}]|[^\W{UNSPACED}]+(?:-[^\W{UNSPACED}]+)*")
NAME = re.compile(r"(?<![\w-])[A-ZÀ-Þ]\w+(?:[ -][A-ZÀ-Þ]\w+)*")
FUNCTION_WORDS = frozenset(
    {
        *("what", "which", "who", "whom", "whose", "where", "when", "why", "how"),
        *("is", "are", "was", "were", "do", "does", "did", "the", "a", "an", "of", "in", "on", "at", "to", "for", "by"),
    }
)
#: A question that so many rows ask, each of its own subject, is a template. Any other is about the name in it.
SHARED = 3
#: The most characters at either end of a name, in a script without spaces, that may be common ones.
COMMON_ENDS = 2


class Subject(NamedTuple):
    #: A name in the question, or the stretch of it from its first rare word to its last.
    text: str
    words: list[str]
    #: The question with SLOT in place of `text`. Rows that ask the same thing share it.
    template: str


def distinctive(sequences: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    """For each sequence, the positions of what at most a tenth of them hold, or failing that its rarest."""
    counts = Counter(entry for sequence in sequences for entry in set(sequence))
    positions = []
    for sequence in sequences:
        limit = max(len(sequences) // 10, min((counts[entry] for entry in sequence), default=0))
        positions.append([i for i, entry in enumerate(sequence) if counts[entry] <= limit])
    return positions


def subjects_of(rows: Sequence[Row]) -> list[Subject]:
    """A free-form row has no one subject, and its words do not count towards what is rare."""
    found = iter(find_subjects([row.question for row in rows if not row.free_form]))
    guesses = [Subject("", [], row.question) if row.free_form else next(found) for row in rows]
    return [_given(row) or guess for row, guess in zip(rows, guesses, strict=True)]


def reads_as_exam(rows: Sequence[Row], others: Sequence[Row]) -> bool:
    """Whether rows whose answers are given as text are an exam's all the same: they come with choices and no more,
    and most share neither their wording nor a name with other rows."""
    plain = all(row.form == "fact" and row.choices and not (row.subject or row.paraphrases) for row in rows)
    if not plain or len(rows) < 2 * MIN_ROWS:
        return False
    subjects = subjects_of([*rows, *others])
    shared = Counter(
        text for subject in subjects if not says_nothing(subject) for text in (subject.template, subject.text)
    )
    facts = sum(max(shared[subject.template], shared[subject.text]) >= SHARED for subject in subjects[: len(rows)])
    return 2 * facts < len(rows)


def _given(row: Row) -> Subject | None:
    named = row.subject and row.form == "fact" and mention(row.subject, row.question)
    return _subject(row.question, *named.span()) if named else None


def find_subjects(questions: Sequence[str]) -> list[Subject]:
    """The rare words of each question, unless a name in it serves better."""
    words = [list(UNIT.finditer(question)) for question in questions]
    names = list(map(_names, questions))
    mentions = Counter(name[0] for own in names for name in own)
    guesses, widened = [], []
    for question, found, rare, own in zip(
        questions, words, distinctive([[w[0] for w in ws] for ws in words]), names, strict=True
    ):
        start, end = (found[rare[0]].start(), found[rare[-1]].end()) if rare else (0, len(question))
        guess = _subject(question, start, end)
        guesses.append(guess if _unspaced(guess.text) else guess._replace(words=[found[i][0] for i in rare]))
        # A common first name is no rare word, and still belongs to the subject.
        around = next((name.span() for name in own if name.start() <= start and end <= name.end()), None)
        widened.append(_subject(question, *around) if around else guesses[-1])
    shared, shared_if_widened = (Counter(each.template for each in own) for own in (guesses, widened))
    unspaced = Counter(e.template for guess in guesses if _unspaced(guess.text) for e in _with_common_ends(guess))
    subjects = []
    for question, guess, wider, own in zip(questions, guesses, widened, names, strict=True):
        if _unspaced(guess.text):
            subjects.append(max(_with_common_ends(guess), key=lambda each: (unspaced[each.template], -len(each.text))))
        elif shared_if_widened[wider.template] > shared[guess.template] and wider.text != guess.text:
            subjects.append(wider)
        elif own and (max(shared[guess.template], shared_if_widened[wider.template]) < SHARED or says_nothing(guess)):
            subjects.append(_subject(question, *max(own, key=lambda name: (mentions[name[0]], len(name[0]))).span()))
        else:
            subjects.append(guess)
    return subjects


def _unspaced(text: str) -> bool:
    return bool(re.search(f"[{UNSPACED}]", text))


def _with_common_ends(guess: Subject) -> list[Subject]:
    """Many names end alike, as 法国 and 德国 do. The template that most rows share shows where they really end."""
    before, _, after = guess.template.partition(SLOT)
    starts = range(max(0, len(before) - COMMON_ENDS), len(before) + 1)
    ends = [len(before + guess.text) + more for more in range(min(COMMON_ENDS, len(after)) + 1)]
    return [_subject(before + guess.text + after, start, end) for start in starts for end in ends]


def _subject(question: str, start: int, end: int) -> Subject:
    return Subject(question[start:end], WORD.findall(question[start:end]), question[:start] + SLOT + question[end:])


def says_nothing(subject: Subject) -> bool:
    return all(word.lower() in FUNCTION_WORDS for word in WORD.findall(subject.template))


def _names(question: str) -> list[re.Match[str]]:
    """Runs of capitalised words. The first word of a sentence counts only as part of a longer name."""
    first = NAME.match(question)
    opening, _, rest = first[0].partition(" ") if first else ("", "", "")
    return list(NAME.finditer(question, 0 if rest and opening.lower() not in FUNCTION_WORDS else len(opening)))


def name_forms(name: str) -> list[str]:
    """The other forms that training uses: lower case, and a surname alone."""
    *given, last = name.split() or [name]
    surname = [last] * (0 < len(given) < 3 and all(word[0].isupper() for word in (*given, last)))
    return [form for form in (name.lower(), *surname) if form != name]
