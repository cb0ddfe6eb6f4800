from helpers import FORGET, make_tokenizer

from mansu_core.circuits.pairs import make_pairs
from mansu_core.data.prompts import Codec
from mansu_core.data.rows import Row


def test_corruption_swaps_the_subject_and_keeps_the_length():
    codec = Codec(make_tokenizer())
    rows = [Row(str(n), row["question"], row["answer"]) for n, row in enumerate(FORGET)]
    rows[0] = Row("0", rows[0].question, "moo", corrupted="Which noise comes from the very large dog?")
    pairs = make_pairs(codec, rows, 50)
    assert len(pairs) == len(rows)
    for row, pair in zip(rows, pairs, strict=True):
        corrupted = codec.decode(pair.corrupted)
        assert len(pair.clean) == len(pair.corrupted) and pair.correct != pair.wrong
        assert corrupted.startswith("Question: Which noise comes from the") and row.question not in corrupted
