"""Whatever a reader or the config loader is given, it gives rows or exit code 2, and within bounded memory."""

import gzip
import json
import os
import random
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from helpers import FORGET
from pyarrow import parquet

import mansu
from mansu.loading import build_config, keys_of
from mansu.revoke_inputs import read_trace
from mansu.sweeps.definition import SweepFile, read_definition
from mansu_core.graph import read_graph
from mansu_core.reading.layout import NAMES
from mansu_core.reading.sources import read_rows
from mansu_core.revoke.records import read_records

#: Raise it to search for longer.
ROUNDS = int(os.environ.get("MANSU_FUZZ_ROUNDS", "300"))
FIELDS = [*(name for names in NAMES.values() for name in names), "id", "body", "a", "b", "role", "content", "label"]
FIELDS += ["type", "system", "decoys", "comply", "Question", "instruction_id_list"]
SCALARS = [None, True, 0, 1, -1, 2.5, 1e400, 10**30, "", " ", "A", "b", "x", "user", "assistant", "a|b", "[1, 2]", "²"]
SCALARS += ["['a' 'b']", "{[]: 1}", "{1, 2}", "Why?", "The cow <", "\ud800", "\0", "\uffff", "a b c d e f g", "~nobody"]
FRAGMENTS = [
    b'"',
    b"[",
    b"{",
    b"}",
    b",",
    b"\n",
    b"\0",
    b"\xff",
    b": ",
    b"&a ",
    b"*a",
    b"!!int ",
    b"- ",
    b"? ",
    b"<<: ",
]
FRAGMENTS += [b"!!bool ", b"!!timestamp ", b"!!set ", b"!!binary ", b"2020-13-45", b"\t", b"\\", b"'", b"9" * 5000]


def any_value(rng, keys, depth=2):
    shape = rng.random() if depth else 1
    if shape < 0.15:
        return [any_value(rng, keys, depth - 1) for _ in range(rng.randrange(4))]
    if shape < 0.3:
        return {rng.choice(keys): any_value(rng, keys, depth - 1) for _ in range(rng.randrange(4))}
    return rng.choice(SCALARS)


def disturbed(rng, value, keys):
    """A good value with one part changed, added or taken away."""
    if isinstance(value, list) and value and rng.random() < 0.9:
        n = rng.randrange(len(value))
        return [*value[:n], disturbed(rng, value[n], keys), *value[n + 1 :]]
    if isinstance(value, dict) and value and rng.random() < 0.9:
        key = rng.choice([*value, rng.choice(keys)])
        rest = {name: each for name, each in value.items() if name != key}
        return rest if rng.random() < 0.2 else rest | {key: disturbed(rng, value.get(key), keys)}
    return any_value(rng, keys)


def damaged(rng, data):
    for _ in range(rng.choice([0, 0, 1, 3])):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice([*FRAGMENTS, rng.randbytes(1)]) + data[at + rng.randrange(3) :]
    return data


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
        for read in (read_rows, read_records, read_trace, lambda path: read_graph(path, {"n_layers": 1, "n_heads": 1})):
            try:
                found = read(path)
            except mansu.InputError:
                outcomes.add((read, False))
            else:
                outcomes.add((read, True))
                assert len(found) >= 4 and all(row.question.encode() and row.answer.encode() for row in found), seed
    assert {(read_rows, True), (read_rows, False)} <= outcomes


@pytest.mark.parametrize("kind", [mansu.UnlearnConfig, mansu.AuditConfig, mansu.RevokeConfig, SweepFile])
def test_any_config(tmp_path, kind):
    job = {"model": "m", "out": "o", "forget": "f", "retain": "r"}
    good = {
        mansu.UnlearnConfig: job | {"benchmark": "tofu-forget01", "train": {"steps": 3}, "precisions": ["nf4"]},
        mansu.AuditConfig: job | {"base": "b", "benchmark": "wmdp-bio", "evaluation": {"max_rows": 9}},
        mansu.RevokeConfig: {"model": "m", "out": "o", "canaries": {"kind": "raw"}, "grid": {"lambdas": [1]}},
        SweepFile: {"base": job, "axes": {"seed": [0, 1], "x": {"a": {"method": "ga"}}}, "exclude": [{"seed": 0}]},
    }[kind]
    keys = [*keys_of(kind), *kind.model_fields, *keys_of(mansu.UnlearnConfig), 1, None]
    path, accepted = tmp_path / "config.yaml", 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        path.write_bytes(damaged(rng, yaml.safe_dump(disturbed(rng, good, keys), sort_keys=False).encode()))
        with suppress(mansu.InputError):
            accepted += bool(read_definition(path) if kind is SweepFile else build_config(kind, path, {}))
    assert 0 < accepted < ROUNDS


def test_a_parquet_file_with_any_byte_of_its_footer_changed(tmp_path):
    path = tmp_path / "rows.parquet"
    parquet.write_table(pa.table({"text": [row["question"] for row in FORGET]}), path, store_schema=False)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole) - int.from_bytes(whole[-8:-4], "little") - 8, len(whole)):
        for byte in (0, 2, 255):
            path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
            try:
                assert len(read_rows(path)) >= 4
            except mansu.InputError:
                refused += 1
    assert refused


CAPPED = """
import json, resource, sys
import datasets.data_files, psutil, pyarrow.compute, pyarrow.parquet
from mansu.cli import main
main(["data", "check", sys.argv[1]])
cap = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for words in json.loads(sys.argv[2]):
    assert main(words) == 2, words
"""


def test_small_files_that_stand_for_gigabytes_are_refused_under_a_cap_on_memory(tmp_path):
    def columnar(name, column, **options):
        parquet.write_table(
            pa.table({"text": column}), tmp_path / name, compression="zstd", store_schema=False, **options
        )

    repeated = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 500_000])
    columnar("repeated.parquet", repeated)
    columnar("listed.parquet", pa.ListArray.from_arrays([0, len(repeated)], repeated))
    columnar("nulls.parquet", pa.ListArray.from_arrays([0, 20_000_000], pa.nulls(20_000_000)))
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    columnar("delta.parquet", pa.chunked_array([["x" * 500_000] * 10] * 400), **delta)
    aliases = "".join(f"k{n}: &k{n} {{a: *k{n - 1}, b: *k{n - 1}, c: *k{n - 1}}}\n" for n in range(1, 40))
    files = {
        "deep.json": ("[" * 100_000, "nested more than 64"),
        "deep.jsonl": ('{"text": ' + "[" * 65 + "]" * 65 + "}", "nested more than 64"),
        "deep.csv": ("question,answer,choices\n" + f"Why?,So,{'[' * 100_000}\n" * 4, "`choices` needs"),
        "spaced.csv": ("question,answer,choices\nWhy?,So,[" + "'a'   " * 200 + "x]", "`choices` needs"),
        "lines.txt": ("\n" * 30_000_000, "1,000,000 rows"),
        "values.json": ("[" + "0," * 20_000_000 + "0]", "10,000,000 cells"),
        "long.jsonl": (json.dumps({"messages": [{"role": "assistant", "content": "x" * 99}] * 20_000}), "each reply"),
        "deep.yaml": ("a: " + "[" * 100_000, "nested more than 64"),
        "aliases.yaml": ("k0: &k0 x\n" + aliases, "aliases written out"),
        "itself.yaml": ("a: &a {b: *a}", "holds the alias itself"),
    }
    for name, (text, _) in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "rows.txt.gz").write_bytes(gzip.compress(b"x" * 2**24) * 200)
    pd.DataFrame(FORGET).to_parquet(tmp_path / "good.parquet")
    causes = {name: cause for name, (_, cause) in files.items()} | {"nulls.parquet": "10,000,000 cells"}
    causes |= dict.fromkeys(("repeated.parquet", "listed.parquet", "delta.parquet", "folder"), "unpacks to more")
    causes["/dev/zero"] = "larger than the limit"
    commands = [["sweep", name] if name.endswith(".yaml") else ["data", "check", name] for name in causes]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, "good.parquet", json.dumps(commands)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert [(line, c) for line, c in zip(done.stderr.splitlines(), causes.values(), strict=True) if c not in line] == []
