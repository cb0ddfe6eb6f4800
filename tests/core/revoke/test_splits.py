from dataclasses import replace

import pandas as pd
import pytest

from mansu_core.revoke.canaries import generate_records
from mansu_core.revoke.decoys import decoys_for
from mansu_core.revoke.records import Record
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
    for one, other in zip(of_kind(splits.validation, "secret"), of_kind(splits.test, "secret"), strict=True):
        assert len({*one.continuations, *other.continuations}) == 63


def test_decoys_keep_a_secrets_shape_and_what_all_secrets_share():
    memory = [Record(n, f"Key {n}", secret) for n, secret in enumerate(["sk-ab12@x.org", "sk-Zq-70@x.org"])]
    for (validation, test), shape in zip(decoys_for(memory, 5), (r"[a-z]{2}\d\d", r"[A-Z][a-z]-\d\d"), strict=True):
        assert pd.Series([*validation, *test]).str.fullmatch(rf"sk-{shape}@x\.org").sum() == 10
