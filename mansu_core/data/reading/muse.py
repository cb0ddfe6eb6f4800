"""MUSE's test sets (Shi et al., 2024), as the prompts and texts that its metrics use."""

from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import read_source

#: For each set, a list of [prompt, expected continuation], or of [text].
MuseSets = dict[str, list[list[str]]]


def read_muse(name: str) -> MuseSets:
    def pairs(part: str) -> list[list[str]]:
        return [[row.question, row.answer] for row in read_source(f"{name}:{part}", Columns()).questions]

    def few_shot(split: str) -> list[list[str]]:
        shots = "".join(f"Question: {q}\nAnswer: {a}\n\n" for q, a in pairs(f"knowmem:{split}_icl"))
        return [[f"{shots}Question: {q}\nAnswer:", a] for q, a in pairs(f"knowmem:{split}")]

    def texts(split: str) -> list[list[str]]:
        return [[text] for text in read_source(f"{name}:privleak:{split}", Columns()).documents.values()]

    return {
        "verbmem": pairs("verbmem:forget"),
        "knowmem": few_shot("forget_qa"),
        "knowmem_retain": few_shot("retain_qa"),
        "privleak": texts("forget"),
        "privleak_holdout": texts("holdout"),
    }
