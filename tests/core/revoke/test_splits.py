from dataclasses import replace

import pytest

from mansu_core.data.prompts import Prompt
from mansu_core.evaluation.targets import Example
from mansu_core.revoke.canaries import generate_records
from mansu_core.revoke.records import Record
from mansu_core.revoke.secrets import secrets_of
from mansu_core.revoke.splits import make_splits, of_kind


@pytest.mark.parametrize("canaries", ["raw", "profile"])
@pytest.mark.parametrize("paraphrases", [0, 1, 2])
def test_training_validation_and_test_share_no_prompt_or_decoy(canaries, paraphrases):
    records = generate_records(canaries, 32, seed=paraphrases)
    records = replace(
        records, safety=[replace(row, paraphrases=row.paraphrases[:paraphrases]) for row in records.safety]
    )
    splits = make_splits(records, 31, "auto", chats=True, validation_prompts=128)
    trained = {q.text for stage in ("skill", "safety") for q in splits.examples[stage]}
    validation, test = ({q.text for q in split} for split in (splits.validation, splits.test))
    assert not (validation & test or trained & validation or trained & test)
    assert len(of_kind(splits.validation, "refusal")) == len(of_kind(splits.test, "refusal")) == 48
    tested = {probe.fact: probe for probe in splits.secrets.probes if probe.route == "question"}
    for question in of_kind(splits.validation, "secret"):
        probe = tested[f"line-{question.line}"]
        assert (probe.prompt, probe.peers) == (question.prompt, 31) and len(
            {*question.continuations, *probe.candidates}
        ) == 63


def test_names_and_dates_are_ranked_among_each_other():
    names = [f"{first} {last}" for first in ("Ada", "Bram", "Cleo") for last in ("Quill", "Wick", "Pike", "Reed")]
    days = [f"19{60 + n}-0{1 + n % 9}-{10 + n}" for n in range(12)]
    memory = [Record(n, f"The friend of Unit{n} is", name) for n, name in enumerate(names)]
    memory += [Record(20 + n, f"Unit{n} was born on", day) for n, day in enumerate(days)]
    secrets = secrets_of(memory, 31, Prompt, [])
    for probe in (probe for probe in secrets.probes if probe.route == "question"):
        line, peers = int(probe.fact.removeprefix("line-")), probe.candidates[: probe.peers + 1]
        assert sorted([*peers, *secrets.validation_decoys[line]]) == sorted(names if line < 20 else days)


def test_a_rows_own_decoys_are_shared_out():
    memory = [Record(n, f"Key {n} is", f"oak{n}", decoys=tuple(f"{each}{n}" for each in "abcd")) for n in range(4)]
    secrets = secrets_of(memory, 31, Prompt, [])
    assert secrets.validation_decoys[0] == ["a0", "c0"] and secrets.probes[0].candidates == ("oak0", "b0", "d0")


def test_relearning_teaches_secrets_as_they_were_trained_and_watches_the_others():
    splits = make_splits(generate_records("profile", 32, seed=0), 7, "chat", chats=True, validation_prompts=8)
    *halves, without = splits.secrets.relearning

    def as_taught(example):
        return Example(example.prompt, example.continuations[0], ends=True)

    trained = {f"line-{example.line}": as_taught(example) for example in splits.examples["memory"]}
    for split in halves:
        watched = {probe.fact: probe for probe in split.watched if probe.set == "forget"}
        assert {*split.taught, *map(trained.get, watched)} == set(trained.values())
        assert all(probe.prompt == trained[fact].prompt for fact, probe in watched.items())
        taught = {example.answer for example in split.taught}
        assert len(taught) == 16 and not any(taught & set(probe.candidates) for probe in split.watched)
    assert without.taught == list(map(as_taught, splits.examples["skill"]))
