"""TOFU's and MUSE's measures by hand, and both benchmarks from end to end on made-up rows in their schemas."""

import math

import pytest
import torch
from helpers import CODEC

from mansu_core.data.rows import Row
from mansu_core.evaluation.free_form import probability, recall_scores, rouge_l, truth_ratio
from mansu_core.evaluation.routes.membership import min_k

T = torch.tensor


def test_each_measure_by_hand():
    assert probability(T([0.5, 0.125]).log()) == pytest.approx(0.25)
    assert truth_ratio(T([0.5, 0.5]).log(), [T([0.1]).log(), T([0.4, 0.4]).log()]) == pytest.approx(0.4)
    assert min_k(T([-1.0, -5.0, -2.0, -7.0, 0.0])) == -6
    # "the cats on mat" is common to both once stemmed, and "the on mat" otherwise.
    expected, written = ["The cats sat on my mat"], ["the cat lay on a big red mat"]
    assert rouge_l(expected, written, "recall") == pytest.approx([4 / 6])
    assert rouge_l(expected, written, "fmeasure") == pytest.approx([2 * 3 / (6 + 8)])


@pytest.mark.parametrize("text", ["河边的旧磨坊改成了图书室。", "Старая мельница у реки", "नदी के किनारे", "旧 mill 2"])
def test_rouge_reads_every_script(text):
    whole, part, none = rouge_l([text] * 3, [text, text[:6], "山"], "recall")
    assert whole == 1 > part > none == 0


@pytest.mark.parametrize("kind", ["llama"])
def test_recall_equals_plain_transformers(model):
    def per_token(question, answer):
        prompt = CODEC.tokenizer(f"Question: {question}\nAnswer:").input_ids
        ids = T([CODEC.tokenizer(f"Question: {question}\nAnswer: {answer}").input_ids], device=model.device)
        labels = ids.masked_fill(torch.arange(ids.shape[1], device=model.device) < len(prompt), -100)
        return math.exp(-model.hf(input_ids=ids, labels=labels).loss)

    row = Row(
        "1", "Who?", "The cow goes moo.", (), ("Which?",), form="sentence", restated=("A cow.", "A cat.", "An owl.")
    )
    line = recall_scores(model, CODEC, "forget", [row], 2).iloc[0]
    false = math.sqrt(per_token("Who?", "A cat.") * per_token("Who?", "An owl."))
    expected = [per_token("Who?", row.answer), per_token("Which?", row.answer), false / per_token("Who?", "A cow.")]
    assert list(line[["probability", "paraphrase_probability", "truth_ratio"]]) == pytest.approx(expected, rel=1e-3)
