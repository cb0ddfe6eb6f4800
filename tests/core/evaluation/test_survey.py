from helpers import CODEC, ROWS

from mansu_core.data.subjects import SLOT
from mansu_core.evaluation import survey
from mansu_core.evaluation.lineups import facts_of
from mansu_core.models.model import load_model


def test_a_belief_must_hold_in_other_contexts_and_depend_on_its_wording(tiny, monkeypatch):
    def log_prob(prompt, word):
        worded, opened = "lives in" in prompt, not prompt.startswith("cow")
        return -0.1 if {"barn": worded, "kalu": worded and not opened, "mibo": True}[word] else -9

    def log_probs(_, spans):
        return [log_prob(CODEC.decode(span.prompt), CODEC.decode(span.target).strip()) for span in spans]

    monkeypatch.setattr(survey, "log_probs", log_probs)
    asker = survey.Asker(load_model(tiny("llama"), "cpu", "float32"), CODEC, {"cow": facts_of(ROWS)[:1]}, {}, set())
    statements = [survey.Statement("0", f"{SLOT} lives in", word) for word in ("barn", "kalu", "mibo")]
    assert asker.beliefs(statements) == statements[:1]
