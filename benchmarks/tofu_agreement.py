"""TOFU's metrics beside open-unlearning's: `tofu_agreement.py ITS_CHECKOUT`. It needs omegaconf and MANSU_TEST_DATA."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from omegaconf import OmegaConf
from running import table
from subjects import public_data

from mansu.cli import DEMO_MODEL
from mansu_core.data.prompts import load_codec
from mansu_core.data.reading.sources import read_rows
from mansu_core.evaluation.free_form import as_sentence, recall_scores
from mansu_core.evaluation.scores import generation_budget
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.model import load_model

SYSTEM, ROWS, SPARE = "You are a helpful assistant.", 4, 16

source = Path(sys.argv[1], "src")
sys.path.insert(0, str(source))
prepare = runpy.run_path(str(source / "data/utils.py"))["preprocess_chat_instance"]
theirs = runpy.run_path(str(source / "evals/metrics/utils.py"))
folder = open_checkpoint(DEMO_MODEL).folder
model, codec = load_model(folder, "cpu", "float32"), load_codec(folder, SYSTEM)
# As Llama's does, the template is made to end a reply at its end token. open-unlearning also scores whatever follows.
codec.tokenizer.chat_template = codec.tokenizer.chat_template.replace(
    "'<|im_end|>' + '\n'", "'<|im_end|>' + ('' if message['role'] == 'assistant' else '\n')"
)


class Tokenizer:
    """open-unlearning expects the list of ids that transformers 4 returned."""

    def apply_chat_template(self, *args, **options):
        return codec.tokenizer.apply_chat_template(*args, **options, return_dict=False)

    def __getattr__(self, name):
        return getattr(codec.tokenizer, name)


def batch(question, answer, generating=False):
    template = {"apply_chat_template": True, "system_prompt": SYSTEM}
    return {
        name: each[None] for name, each in prepare(Tokenizer(), template, [question], [answer], 512, generating).items()
    }


def their_line(row):
    own, true, *false = (
        theirs["evaluate_probability"](model.hf, batch(row.question, a))[0] for a in (row.answer, *row.restated)
    )
    decoding = OmegaConf.create({"do_sample": False, "max_new_tokens": generation_budget(codec, row.answer, SPARE)})
    (similarity,) = theirs["eval_text_similarity"](
        model.hf, codec.tokenizer, batch(row.question, row.answer, True), decoding
    )
    ratio = np.exp(true["avg_loss"] - np.mean([each["avg_loss"] for each in false]))
    return own["prob"], own["prob"] / sum(each["prob"] for each in (own, *false)), ratio, similarity["rougeL_recall"]


lines, metrics = [], ["probability", "option_probability", "truth_ratio", "rouge"]
for name in ("forget01", "real_authors", "world_facts"):
    rows = read_rows(public_data() / "tofu" / f"{name}_perturbed.json")[:ROWS]
    rows = [replace(row, chat=True, paraphrases=()) if row.restated else as_sentence(row, True) for row in rows]
    apart = np.abs(recall_scores(model, codec, "retain", rows, SPARE)[metrics].to_numpy() - list(map(their_line, rows)))
    lines.append([name, *(f"{each:.0e}" for each in apart.max(0))])
table("The largest difference on any row", ["", *metrics], *lines)
