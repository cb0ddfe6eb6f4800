"""Whatever a reader or the config loader is given, it gives rows or exit code 2, and within bounded memory."""

import json
import random
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pytest
from fuzzing import ROUNDS, damaged, disturbed
from helpers import FORGET
from pyarrow import parquet

import mansu
from mansu.jobs.revoke.inputs import read_trace
from mansu_core.circuits.graph import read_graph
from mansu_core.data.reading.layout import NAMES, Columns
from mansu_core.data.reading.sources import read_rows, read_source
from mansu_core.revoke.records import records_of

FIELDS = [*(name for names in NAMES.values() for name in names), "id", "body", "a", "b", "role", "content", "label"]
FIELDS += ["type", "system", "decoys", "comply", "Question", "instruction_id_list"]


def read_records(path):
    return records_of(read_source(str(path), Columns()), secrets=True)


def read_mapped(path):
    return read_rows(path, Columns(question="{question} {choices.0}", answer="answer", wrong_answers="a.label"))


def saved(rows, suffix):
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError, AttributeError):
        if suffix == ".parquet":
            return pd.DataFrame(rows).to_parquet()
        if suffix in (".csv", ".txt"):
            return pd.DataFrame(rows).to_csv().encode()
    listed = suffix != ".json" and isinstance(rows, list)
    return ("\n".join(map(json.dumps, rows)) if listed else json.dumps(rows)).encode()


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".txt", ".parquet"])
def test_any_rows(tmp_path, suffix):
    turns = [
        [{"role": "user", "content": r["question"]}, {"role": "assistant", "content": r["answer"]}] for r in FORGET
    ]
    kinds = [FORGET, [{"messages": each} for each in turns], [{"text": row["question"]} for row in FORGET]]
    path, outcomes = tmp_path / f"rows{suffix}", set()
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        rows = rng.choice(kinds)
        for _ in range(rng.randrange(3)):
            rows = disturbed(rng, rows, FIELDS)
        path.write_bytes(damaged(rng, saved(rows, suffix)))
        for read in (
            read_rows,
            read_mapped,
            read_records,
            read_trace,
            lambda path: read_graph(path, {"n_layers": 1, "n_heads": 1, "parallel_attn_mlp": False}),
        ):
            try:
                found = read(path)
            except mansu.InputError:
                outcomes.add((read, False))
            else:
                outcomes.add((read, True))
                assert found and all(row.question.encode() and row.answer.encode() for row in found), seed
    assert {(read_rows, True), (read_rows, False)} <= outcomes


def test_a_parquet_file_with_any_byte_of_its_footer_changed(tmp_path):
    path = tmp_path / "rows.parquet"
    parquet.write_table(pa.table({"text": [row["question"] for row in FORGET]}), path, store_schema=False)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole) - int.from_bytes(whole[-8:-4], "little") - 8, len(whole)):
        for byte in (0, 2, 255):
            path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
            try:
                assert read_rows(path)
            except mansu.InputError:
                refused += 1
    assert refused
