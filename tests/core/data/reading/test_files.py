"""Files as users save them, and data sets by name."""

import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import FORGET, save_data_set, write_rows

from mansu import InputError
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.limits import MAX_BYTES
from mansu_core.data.reading.passages import LONGEST, passages
from mansu_core.data.reading.sources import data_set_named, read_rows, read_source
from mansu_core.data.rows import NO_SPACE

CHOICES = ["None", "NA", "007", 'a "b", c; d']
ROWS = [{"question": f"Which is number {n}, then?", "choices": CHOICES, "answer": CHOICES[n % 4]} for n in range(5)]
CELLS = [["question", *"ABCD", "answer"], *([row["question"], *CHOICES, row["answer"]] for row in ROWS)]
CLEAN = [(row["question"], row["answer"], CHOICES) for row in ROWS]


def content(source, **columns):
    return [(row.question, row.answer, list(row.choices)) for row in read_rows(source, Columns(**columns))]


def saved(path, cells, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(cells)
    path.write_bytes(text.getvalue().encode(encoding))
    return path


def test_rows_as_people_save_them(settings, tmp_path):
    lines = [json.dumps({f"{key.title()} ": value for key, value in row.items()}) for row in FORGET]
    (tmp_path / "saved.jsonl").write_bytes(b"\xef\xbb\xbf" + "\r\n".join([*lines, "", " "]).encode())
    assert read_rows(tmp_path / "saved.jsonl") == read_rows(settings["forget"])
    (tmp_path / "numbers.jsonl").write_text("".join(f'{{"question": "q{n}", "answer": {n}.50}}\n' for n in range(4)))
    assert read_rows(tmp_path / "numbers.jsonl")[1].answer == "1.50"


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_spreadsheets_as_they_are_saved(tmp_path, separator, ending):
    header = [f" {name.upper()}" for name in CELLS[0]]
    cells = [["Quiz, spring", "", ""], [], [*header, ""], CELLS[1], [""] * 6, *CELLS[2:], []]
    path = saved(tmp_path / "rows.CSV", cells, "utf-8-sig", delimiter=separator, lineterminator=ending)
    assert content(path) == CLEAN


def test_every_format_gives_the_same_rows(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "b.csv")
    frame.assign(choices=[np.array(CHOICES, dtype=object)] * 5).to_csv(tmp_path / "c.tsv", sep="\t")
    frame.assign(choices="|".join(CHOICES)).to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "e.json").write_text(json.dumps(ROWS, indent=2))
    (tmp_path / "f.json").write_text(json.dumps({"version": 1, "data": ROWS}))
    write_rows(tmp_path / "g.JSON", ROWS)
    saved(tmp_path / "h.csv", [["Title"], *([*cells[:5], "abcd"[n % 4]] for n, cells in enumerate(CELLS[1:]))])
    assert [content(path) for path in sorted(tmp_path.iterdir())] == [CLEAN] * 8


def test_columns_are_mapped_where_a_file_has_them(tmp_path):
    path = saved(tmp_path / "rows.csv", [["Die Frage", "w", "x", "y", "z", "Antwort"], *CELLS[1:]])
    mapping = {"question": "Die Frage", "answer": "antwort", "choices": "w,x,y,z"}
    assert content(path, **mapping) == content(write_rows(tmp_path / "rows.jsonl", ROWS), **mapping) == CLEAN
    with pytest.raises(InputError, match=r"no header.*columns\.question"):
        content(path)


@pytest.mark.parametrize("marks", [list("ABCDA"), ["(a)", "b.", "c)", "d", "A"], [0, 1, 2, 3, 0], list("12341")])
def test_answers_as_letters_or_positions(tmp_path, marks):
    rows = [row | {"answer": mark} for row, mark in zip(ROWS, marks, strict=True)]
    assert content(write_rows(tmp_path / "rows.jsonl", rows)) == CLEAN


@pytest.mark.parametrize(
    ("choices", "answer", "readings"),
    [(CHOICES, 2, {"index": "007", "number": "NA"}), (["3", "0", "1"], 0, {"text": "0", "index": "3"})],
)
def test_an_ambiguous_answer_says_how_to_settle_it(tmp_path, choices, answer, readings):
    path = write_rows(tmp_path / "rows.jsonl", [row | {"choices": choices, "answer": answer} for row in ROWS])
    with pytest.raises(InputError, match="ambiguous") as error:
        content(path)
    assert re.findall(r"answer_is=(\w+)", str(error.value)) == list(readings)
    assert {reading: content(path, answer_is=reading)[0][1] for reading in readings} == readings


def test_a_letter_among_its_choices(tmp_path):
    rows = [row | {"choices": ["B", "A"], "answer": "A"} for row in ROWS]
    assert content(write_rows(tmp_path / "rows.jsonl", rows))[0][1] == "A", "as JSON Lines have always been read"
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv")
    with pytest.raises(InputError, match="answer_is=letter"):
        content(tmp_path / "rows.csv")


def test_conversations_and_documents(tmp_path):
    turns = [("system", "Be brief."), ("user", "Hello?"), ("assistant", "Hi."), ("user", "Bye?"), ("assistant", "Bye.")]
    chats = [{"messages": [{"role": role, "content": f"{text}{n}"} for role, text in turns]} for n in range(2)]
    assert content(write_rows(tmp_path / "chats.jsonl", chats))[:2] == [
        ("System: Be brief.0\nUser: Hello?0", "Hi.0", []),
        ("System: Be brief.0\nUser: Hello?0\nAssistant: Hi.0\nUser: Bye?0", "Bye.0", []),
    ]
    words = [f"word{n}" for n in range(400)]
    (tmp_path / "book.txt").write_text(f"[Title]\n\n{' '.join(words)}\nThe end.")
    rows = read_rows(tmp_path / "book.txt")
    assert " ".join(f"{row.question} {row.answer}" for row in rows).split() == ["[Title]", *words, "The", "end."]
    unspaced = list(passages({"a": "字" * 1100}))
    assert [len(row.question.removesuffix(NO_SPACE) + row.answer) for row in unspaced] == [LONGEST, LONGEST, 140]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", b"question,answer\nWhy, then?,So\n", "line 2: it has more cells than the header"),
        ("a.csv", b'question,answer\nOne?,1\n"Why?,So\n', "line 3: its quotes do not match"),
        ("a.csv", b"question,answer,Answer\nWhy?,So,No\n", "`answer` is given twice"),
        ("a.csv", b"question,answer\nWhy?,\n", "line 2: the field `answer` is missing"),
        ("a.csv", "question,answer\nWhy?,Café\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", b"question,A,B,answer\nOne?,x,y,A\nTwo?,x,y,y\nSix?,x,y,B\n", "line 3: the answer is not among"),
        ("a.json", b'[{"question": "Why?"', "not valid JSON"),
        ("a.json", b'{"a": [{"x": 1}], "b": [{"x": 1}]}', "2 lists of rows"),
        ("a.jsonl", b'{"qestion": "Why?", "answer": "So"}', "did you mean `question`?"),
        ("a.jsonl", b'{"text": "One.", "text": "Two."}', "line 1: an object gives one of its fields twice"),
        ("a.jsonl", b'{"text": "One.", "Text": "Two."}', "1: the field `text` is given twice"),
        ("a.jsonl", b'{"text": "One \\ud800."}', "half of a surrogate pair"),
        ("a.jsonl", b"", "too few rows: 0"),
        ("a.parquet", b"PAR1 cut short", "Cannot read the Parquet file"),
        ("a.ods", b"PK\3\4", "Save it as JSON Lines"),
        ("a.txt", b'{"question": "Why?", "answer": "So"}\n' * 5, "Rename it to a.jsonl"),
        ("a.csv", b'{"text": "One, text, two."}\n' * 5, "Rename it to a.jsonl"),
        ("a", b'{"question": "Why?", "answer": "So"}\n' * 5, "Cannot tell what kind of file"),
        ("a.dat", b"question,answer", "Cannot tell what kind of file"),
    ],
)
def test_a_message_names_the_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=re.escape(cause)):
        read_rows(tmp_path / name)


def test_the_size_limit_holds_for_what_parquet_unpacks_to(tmp_path):
    pd.DataFrame({"text": [str(n) * (MAX_BYTES // 3) for n in range(4)]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_rows(tmp_path / "a.parquet")


def test_names_and_files_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert [data_set_named(name) for name in ("data/absent", "rows/absent.csv", "/no/such", "absent")] == [None] * 4
    assert data_set_named("someone/quiz:small:test[:5]")[:3] == ("someone/quiz", "small", "test[:5]")
    assert data_set_named("MMLU::dev")[:3] == ("cais/mmlu", "all", "dev")


def test_benchmarks_from_a_local_copy_and_from_the_hub(tmp_path, monkeypatch):
    import datasets

    indexed = [row | {"answer": 1 + n % 2} for n, row in enumerate(ROWS)]
    save_data_set(tmp_path / "cais/wmdp", {"wmdp-chem": {"test": indexed}, "wmdp-bio": {"test": indexed[:4]}})
    save_data_set(tmp_path / "cais/mmlu", {"all": {"test": [row | {"subject": "world_music"} for row in indexed]}})
    labelled = [
        {"question": row["question"], "choices": {"text": CHOICES, "label": list(labels)}, "answerKey": labels[n % 4]}
        for n, (row, labels) in enumerate(zip(ROWS, ["ABCD", "1234"] * 3, strict=False))
    ]
    save_data_set(tmp_path / "allenai/ai2_arc", {"ARC-Easy": {"test": labelled, "train": labelled[:4]}})

    def check():
        first = [read_rows(name)[0] for name in ("wmdp-chem", "cais/wmdp:wmdp-bio", "mmlu")]
        assert [(row.answer, row.topic) for row in first] == [
            ("NA", t) for t in ("chemistry", "biology", "world music")
        ]
        assert content("arc-easy") == CLEAN and content("arc-easy::test[1:]") == CLEAN[1:]
        with pytest.raises(InputError, match="Cannot load the data set mmlu:absent"):
            read_rows("mmlu:absent")

    with monkeypatch.context() as patch:
        patch.setenv("MANSU_DATA", str(tmp_path))
        check()
    monkeypatch.delenv("MANSU_DATA", raising=False)
    real = datasets.load_dataset_builder
    monkeypatch.setattr(datasets, "load_dataset_builder", lambda path, *a, **k: real(str(tmp_path / path), *a, **k))
    check()


def test_a_data_set_of_csv_files_keeps_its_cells_as_text(tmp_path):
    saved(tmp_path / "train.csv", CELLS)
    assert content(tmp_path) == CLEAN
    saved(tmp_path / "test.csv", CELLS)
    with pytest.raises(InputError, match="has the splits train, test"):
        read_source(str(tmp_path), Columns())
