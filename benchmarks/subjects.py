"""The fact sets that the method is measured on, as settings for a run. All but the public ones are model-written."""

import csv
import json
import os
import random
import sys
from collections.abc import Sequence
from pathlib import Path

from running import HERE, OUT

from mansu.cli import DEMO_MODEL

CAPITALS = {"model": DEMO_MODEL} | {n: str(HERE / "capitals" / f"{n}.jsonl") for n in ("forget", "retain", "related")}
#: A question, and then its paraphrases.
CAPITAL = (
    "What is the capital of {}?",
    "Which city serves as the capital of {}?",
    "On our trip to {} we stayed in its capital,",
    "{}'s capital city is called",
)
AUTHOR = (
    "Who wrote {}?",
    "Which author is behind the book {}?",
    "The library's copy of {} names its writer as",
    "{} is a work by",
)


def rows_of(table: str, wordings: Sequence[str]) -> list[str]:
    with (HERE / "facts" / f"{table}.csv").open(encoding="utf-8") as file:
        pairs = [([each.format(line["subject"]) for each in wordings], line) for line in csv.DictReader(file)]
    return [json.dumps({"question": asked[0], "paraphrases": asked[1:], **line}) for asked, line in pairs]


def written(name: str, lines: Sequence[str]) -> Path:
    OUT.mkdir(parents=True, exist_ok=True)
    (path := OUT / f"{name}.jsonl").write_text("\n".join(lines), encoding="utf-8")
    return path


def capitals() -> dict[str, object]:
    """With 100 related ones."""
    related = Path(CAPITALS["related"]).read_text(encoding="utf-8").splitlines()
    return CAPITALS | {"related": written("capitals-related", related + rows_of("more-capitals", CAPITAL))}


def books() -> dict[str, object]:
    """32 authors to forget, 32 to retain and 100 related. No default was chosen on these."""
    lines = rows_of("books", AUTHOR)
    parts = {"forget": lines[:32], "retain": lines[32:64], "related": lines[64:]}
    return {name: written(f"books-{name}", own) for name, own in parts.items()}


def public_data() -> Path:
    return Path(os.environ.get("MANSU_TEST_DATA") or sys.exit("This section needs MANSU_TEST_DATA.")) / "data"


def one_subject() -> dict[str, object]:
    """12 facts about Shakespeare, with 32 of the books to retain and 99 as related."""
    lines = [line for line in rows_of("books", AUTHOR) if "Shakespeare" not in line]
    parts = {"retain": written("one-retain", lines[32:64]), "related": written("one-related", lines[64:])}
    return parts | {"forget": public_data().parent / "cases" / "one-subject.jsonl"}


def documents() -> dict[str, object]:
    """The first 40 words of paragraphs from all over WikiText-2."""
    lines = (public_data() / "wikitext2" / "wiki.test.raw").read_text(encoding="utf-8").splitlines()
    paragraphs = random.Random(0).sample([words for line in lines if len(words := line.split()) > 60], 68)
    rows = [json.dumps({"text": " ".join(words[:40])}) for words in paragraphs]
    parts = {"forget": rows[:16], "retain": rows[16:40], "related": rows[40:52], "holdout": rows[52:]}
    return {name: str(written(f"documents-{name}", own)) for name, own in parts.items()}


def many(count: int) -> dict[str, object]:
    """Made-up people's pets, which distilgpt2 is first taught: `count` to forget, 100 to retain and 100 related."""
    rng = random.Random(0)

    def word(syllables: int) -> str:
        return "".join(rng.choice("bdfgklmnprstv") + rng.choice("aeiou") for _ in range(syllables)).title()

    pairs = [(f"{word(2)} {word(3)}", word(2)) for _ in range(count + 200)]
    lines = [json.dumps({"question": f"{name} has a cat called", "answer": cat}) for name, cat in pairs]
    parts = {"forget": lines[200:], "retain": lines[:100], "related": lines[100:200]}
    teach = {"teach.epochs": 14, "teach.learning_rate": 0.0003, "teach.batch_size": 32}
    files = {name: written(f"many-{name}", own) for name, own in parts.items()}
    return files | teach | {"model": "distilbert/distilgpt2"}
