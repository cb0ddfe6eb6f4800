"""Inputs that are large enough for a limit, or an integer, to give way."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from helpers import FORGET
from pyarrow import parquet

from mansu_core.circuits.fisher import kth_smallest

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


def test_the_threshold_counts_past_two_to_the_31():
    one = torch.arange(2.0**20)
    assert kth_smallest([one] * 2100, 2**31 + 1) == 2**31 // 2100
