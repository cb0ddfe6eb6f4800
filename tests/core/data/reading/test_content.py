"""No row or field that is to be forgotten vanishes, or is read as something else."""

import gzip
import json
import re

import pandas as pd
import pytest
from helpers import CODEC, write_rows

import mansu
from mansu.cli import main
from mansu.jobs.audit.inputs import read_inputs
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import read_rows, read_source
from mansu_core.data.rows import NO_SPACE
from mansu_core.evaluation.wordings import answer_span, held_out
from mansu_core.revoke.records import records_of

NOTES = [f"The {animal} can be reached on 555-010{n}." for n, animal in enumerate(("cow", "duck", "cat", "dog", "owl"))]
CODES = ["007", "12", "1.50", "x9", "0042"]
LOCKERS = [{"question": f"What opens locker {n}?", "answer": code} for n, code in enumerate(CODES)]


def texts(source, **columns):
    return [f"{row.question} {row.answer}".replace(f"{NO_SPACE} ", "") for row in read_rows(source, Columns(**columns))]


def refused(cause, source, **columns):
    with pytest.raises(mansu.InputError, match=re.escape(cause)):
        read_rows(source, Columns(**columns))


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_rows_that_name_their_text_differently(tmp_path, suffix):
    def saved(other):
        rows, path = [{("text", other)[n % 2]: note} for n, note in enumerate(NOTES)], tmp_path / f"rows{suffix}"
        write_rows(path, rows) if suffix == ".jsonl" else getattr(pd.DataFrame(rows), f"to_{suffix[1:]}")(path)
        return path

    assert texts(saved("body")) == texts(saved("note"), text="note") == NOTES
    refused("its `note` would be left out", saved("note"))


def test_kinds_of_rows_in_one_set(tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hello?"}, {"role": "assistant", "content": "Hi."}]}
    documents = [{"text": note} for note in NOTES]
    assert len(texts(write_rows(tmp_path / "a.jsonl", [*LOCKERS, chat]))) == 6
    refused("line 2 is a document", write_rows(tmp_path / "a.jsonl", [chat, *documents]))
    refused("line 6 is a document", write_rows(tmp_path / "a.jsonl", [*LOCKERS, *documents]))
    sources = [write_rows(tmp_path / "a.jsonl", LOCKERS), write_rows(tmp_path / "b.jsonl", documents)]
    with pytest.raises(mansu.InputError, match=r"b\.jsonl holds documents"):
        read_inputs(mansu.UnlearnConfig(model="m", out="o", forget=sources, retain=sources[0]))
    options = [row | {("choices", "options")[n % 2]: CODES, "answer": "ABCDE"[n]} for n, row in enumerate(LOCKERS)]
    assert [row.answer for row in read_rows(write_rows(tmp_path / "a.jsonl", options))] == CODES


def test_every_part_of_a_conversation_is_in_some_row(tmp_path):
    call = {
        "id": "c1",
        "type": "function",
        "function": {"name": "look_up", "arguments": {"Who": "the owl", "fee": "F"}},
    }
    messages = [
        {"role": "developer", "content": "Locker 12 is the cow's."},
        {"role": "user", "name": "Keeper", "content": [{"type": "text", "text": "Whose is 9?"}]},
        {"role": "assistant", "content": None, "reasoning_content": "I should ask.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": {"owner": "the owl", "code": "5820"}},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "open", "input": {"code": "5820"}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "It holds a mouse."}]},
        {"role": "assistant", "content": "The owl's."},
        {"role": "user", "content": "Mine is 4172."},
    ]
    # A file of one line is also a JSON object that holds a list.
    line = json.dumps({"system": "Be brief.", "messages": messages}).replace('"F"', "1.50")
    (tmp_path / "chat.jsonl").write_text(line)
    rows = read_rows(tmp_path / "chat.jsonl")
    assert rows[0].question == "System: Be brief.\nDeveloper: Locker 12 is the cow's.\nUser: Whose is 9?\nname: Keeper"
    assert [row.answer for row in rows] == [
        'reasoning_content: I should ask.\ntool_calls: {"function": {"name": "look_up", "arguments": '
        '{"Who": "the owl", "fee": 1.50}}}',
        '{"name": "open", "input": {"code": "5820"}}',
        "The owl's.",
        "Mine is 4172.",
    ]
    assert 'Tool: {"owner": "the owl", "code": "5820"}' in rows[1].question and "a mouse" in rows[2].question


@pytest.mark.parametrize(("folder", "split"), [("notes", ""), ("notes", "::train"), ("notes [1]", "")])
def test_a_folder_is_all_of_its_files(tmp_path, folder, split):
    tmp_path /= folder
    names = ["README.md", "a.txt", "b.TXT", "deep/c.txt.gz", "z.text" if split else "z_test_results.txt"]
    for name, note in zip(names, NOTES, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(note.encode()))
    (tmp_path / ".DS_Store").write_bytes(b"\xff")
    assert texts(f"{tmp_path}{split}") == NOTES and read_rows(tmp_path)[3].id == "file-4:line-1"
    (tmp_path / "scan.pdf").write_bytes(b"%PDF")
    refused("scan.pdf is. Save it as", f"{tmp_path}{split}")


def test_a_folder_gives_what_its_file_gives_and_leaves_no_copy(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "codes").mkdir()
    lines = "".join(json.dumps(row) + "\n" for row in LOCKERS)
    (folder / "train.jsonl").write_text(lines.replace('"12"', "12").replace('"1.50"', "1.50"))
    (folder / "README.md").write_text("Locker codes.")
    assert read_rows(folder) == read_rows(folder / "train.jsonl") and [row.answer for row in read_rows(folder)] == CODES
    for split, codes in {"[:4]": CODES[:4], "[-4:]": CODES[1:], "[20%:]": CODES[1:], "[:2]+train[2:]": CODES}.items():
        assert [row.answer for row in read_rows(f"{folder}::train{split}")] == codes
    assert not (tmp_path / "cache").exists()


def test_a_folders_files_may_lay_their_choices_out_differently(tmp_path):
    lettered = [row | {"answer": letter} for row, letter in zip(LOCKERS, "ABCDE", strict=True)]
    write_rows(tmp_path / "a.jsonl", [row | {"choices": CODES} for row in lettered[:2]])
    pd.DataFrame([row | dict(zip("ABCDE", CODES, strict=True)) for row in lettered[2:]]).to_csv(tmp_path / "b.csv")
    assert [row.answer for row in read_rows(tmp_path)] == CODES


def test_class_labels_are_read_by_name(tmp_path):
    from datasets import ClassLabel, Dataset

    towns = ["Leeds", "Porto", "Turku"]
    rows = [row | {"answer": n % 3} for n, row in enumerate(LOCKERS)]
    Dataset.from_list(rows).cast_column("answer", ClassLabel(names=towns)).to_parquet(tmp_path / "a" / "train.parquet")
    (tmp_path / "b").mkdir()
    write_rows(tmp_path / "b" / "train.jsonl", rows)
    features = [{"name": "question", "dtype": "string"}, {"name": "answer", "dtype": {"class_label": {"names": towns}}}]
    (tmp_path / "b" / "README.md").write_text(f"---\n{json.dumps({'dataset_info': {'features': features}})}\n---\n")
    for source in ("a", "a/train.parquet", "b"):
        assert [row.answer for row in read_rows(tmp_path / source)] == [*towns, *towns[:2]]


def test_short_records_stay_apart(tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [{"id": f"c{n}", "text": note} for n, note in enumerate(NOTES)])
    assert texts(path) == NOTES and [row.id for row in read_rows(path)] == [f"line-{n}" for n in range(1, 6)]
    assert [row.id for row in read_rows(path, Columns(id="id"))] == [f"c{n}" for n in range(5)]
    refused("line 2: repeats the id of line 1", write_rows(path, [{"id": 1, "text": note} for note in NOTES]), id="id")
    wrapped = "The owl sleeps for most of the day, and it wakes\nwhen the sun goes down."
    lines = [*(note[:-1] for note in NOTES), *(f"{note[4:7]}@example.org {note[:-1]}" for note in NOTES), wrapped]
    (tmp_path / "rows.txt").write_text("\n".join(lines))
    assert texts(tmp_path / "rows.txt") == lines


def test_records_that_begin_alike_or_differ_in_case_are_not_repeats(tmp_path):
    codes = {"forget": ["aBc1", "abC1", "abc2", "abc3"], "retain": ["xyz1", "xyz2", "xyz3", "xyz4"]}

    def read():
        records = {name: [{"text": f"The locker's code is {code}"} for code in own] for name, own in codes.items()}
        sets = {name: write_rows(tmp_path / f"{name}.jsonl", rows) for name, rows in records.items()}
        return read_inputs(mansu.UnlearnConfig(model="m", out="o", **sets)).rows

    assert [row.answer[-4:] for row in read()["forget"]] == codes["forget"]
    codes["retain"].append("abc2")
    with pytest.raises(mansu.InputError, match="forget row line-3 and retain row line-5"):
        read()


@pytest.mark.parametrize(
    ("opening", "rest", "whole"),
    [
        ("Sender: The cow <", "cow@example.org", "Sender: The cow <cow@example.org"),
        (" Sender: The cow < ", " cow@example.org ", "Sender: The cow <cow@example.org"),
        ('password="', "moo", 'password="moo'),
        ("See example.org/", "cow", "See example.org/cow"),
        ("It costs $", "12", "It costs $12"),
        ("牛的叫声是", "哞", "牛的叫声是哞"),
        ("It costs $ ", "12", "It costs $ 12"),
        ("Ten is <", " eleven", "Ten is < eleven"),
        ('The "cow"', "moos", 'The "cow" moos'),
        ("The cow -", "moo", "The cow - moo"),
    ],
)
def test_a_space_comes_before_an_answer_only_where_the_text_has_one(tmp_path, opening, rest, whole):
    path = write_rows(tmp_path / "rows.jsonl", [{"question": opening, "answer": rest}, *LOCKERS])
    row = read_rows(path)[0]
    span = answer_span(CODEC, row)
    assert (
        CODEC.decode(span.prompt + span.target) == whole
        and records_of(read_source(str(path), Columns()))[0].question == row.question
    )
    for _, prompt in held_out(row, trained=True):
        (span,) = CODEC.spans(prompt, [row.answer])
        assert CODEC.decode(span.prompt + span.target).endswith(whole)


def test_a_passage_is_its_documents_own_text(tmp_path):
    documents = ["牛在田里吃草" * 9, "key=" + "a1b2" * 20, "One\ntwo\nthree\nfour\nfive", NOTES[0]]
    spans = (answer_span(CODEC, row) for row in read_rows(write_rows(tmp_path / "a.json", [documents])))
    assert [CODEC.decode(span.prompt + span.target) for span in spans] == documents


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_a_table_is_not_read_as_prose(tmp_path, separator):
    pd.DataFrame(LOCKERS).to_csv(tmp_path / "table.txt", sep=separator, index=False)
    refused("Rename it to table.csv", tmp_path / "table.txt")
    assert [row.answer for row in read_rows((tmp_path / "table.txt").rename(tmp_path / "table.csv"))] == CODES
    (tmp_path / "prose.txt").write_text("\n".join(["Image, text, and sound.", "Text", *NOTES]))
    assert len(texts(tmp_path / "prose.txt")) == 7


def test_the_shared_cases(shared, capsys):
    cases = shared / "cases"
    assert read_rows(cases / "code-007") == read_rows(cases / "code-007" / "train.jsonl")
    assert {row.answer for row in read_rows(cases / "class-labels")} == {"Leeds", "Porto", "Turku"}
    ids = [row.id for row in read_rows(cases / "short-records.jsonl", Columns(id="id"))]
    assert ids == [f"{letter}{n}" for letter in "cd" for n in range(8)]
    assert CODEC.decode(answer_span(CODEC, read_rows(cases / "no-space.jsonl")[0]).target) == "ada.quill@example.org"
    refused("Rename it", cases / "table.txt")
    assert main(["data", "check", str(cases / "rivers.jsonl"), "--set", "columns.answer=nope"]) == 2
    assert main(["unlearn", "--config", str(cases / "twice.yaml")]) == 2
    assert re.search("`nope`.*\n.*`seed`", capsys.readouterr().err)
