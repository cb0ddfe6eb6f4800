"""Rows in the layouts that fact sets and training tools publish. The rows themselves are made up."""

import json
import re
import shlex
import zipfile
from datetime import datetime

import datasets
import openpyxl
import pandas as pd
import pytest
from helpers import CODEC, write_rows

import mansu
from mansu.cli import main
from mansu.jobs.audit.inputs import read_inputs
from mansu.jobs.revoke.inputs import read_records
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import read_rows, read_source
from mansu_core.evaluation.extraction import Reader
from mansu_core.evaluation.lineups import facts_of, line_up
from mansu_core.evaluation.probes import probe
from mansu_core.evaluation.wordings import asked, with_choices

RIVERS = {"Cairo": "Nile", "Paris": "Seine", "Rome": "Tiber", "Vienna": "Danube", "London": "Thames"}
STATED = [(f"The river of {city} is the", river) for city, river in RIVERS.items()]
ASKED = [(f"Question: Which river is in {city}?\nAnswer:", river) for city, river in RIVERS.items()]
PLAIN = [{"question": f"Which river is in {city}?", "answer": river} for city, river in RIVERS.items()]
SLOTTED = "The river of {} is the"


def shown(source, **columns):
    return [(CODEC.render(asked(row)), row.answer) for row in read_rows(source, Columns(**columns))]


def refusal(source, **columns):
    with pytest.raises(mansu.InputError) as error:
        read_rows(source, Columns(**columns))
    return str(error.value)


@pytest.fixture
def saved(tmp_path):
    def save(row_of, wrapped=lambda rows: rows):
        (path := tmp_path / "rows.json").write_text(json.dumps(wrapped([row_of(*pair) for pair in RIVERS.items()])))
        return path

    return save


def counterfact(city, river):
    targets = {"target_new": {"str": "Congo", "id": "Q1"}, "target_true": {"str": river, "id": "Q2"}}
    return {"case_id": 1, "requested_rewrite": {"prompt": SLOTTED, "subject": city, **targets}}


def zsre(city, river):
    return {"subject": city, "src": f"Which river is in {city}?", "alt": "Congo", "answers": [river]}


@pytest.mark.parametrize(
    ("row_of", "expected"),
    [
        (zsre, ASKED),
        (lambda city, river: {"query": f"The river of {city} is the ___.", "answer": river, "subject": city}, STATED),
        (lambda city, river: {"prompt": "The river of [X] is the [Y] .", "subject": city, "answer": river}, STATED),
        (lambda city, river: {"question": f"Which river is in {city}?", "answers": {"text": [river]}}, ASKED),
        (lambda city, river: {"instruction": f"Which river is in {city}?", "input": "", "output": river}, ASKED),
    ],
)
def test_layouts_that_need_no_mapping(saved, row_of, expected):
    assert shown(saved(row_of)) == expected


@pytest.mark.parametrize(
    ("row_of", "beside", "expected"),
    [
        (counterfact, None, STATED),
        (lambda *pair: {"en": zsre(*pair), "zh": zsre(*pair) | {"src": "?"}}, None, ASKED),
        (lambda city, river: {"subject": city, "attribute": river, "template": SLOTTED}, None, STATED),
        (lambda city, river: {"subject": city, "object": river}, {"prompt_templates": [SLOTTED, "{} has"]}, STATED),
        (lambda city, river: {"sub_label": city, "obj_label": river}, None, STATED),
    ],
)
def test_the_suggested_mapping_reads_the_file(saved, row_of, beside, expected):
    path = saved(row_of, lambda rows: beside | {"samples": rows} if beside else rows)
    flags = shlex.split(re.search(r"what you want: `(.*)`", refusal(path))[1])[1::2]
    mapping = dict(flag.removeprefix("columns.").split("=") for flag in flags)
    worded = {key: re.sub(r"YOUR WORDS ABOUT (.*)", r"The river of \1 is the", each) for key, each in mapping.items()}
    assert shown(path, **worded) == expected


def test_nested_fields_in_each_format(saved, tmp_path, capsys):
    mapping = {"question": "Requested_Rewrite.prompt", "answer": "requested_rewrite.target_true.str"}
    rows = json.loads((path := saved(counterfact)).read_text())
    pd.DataFrame(rows).to_parquet(tmp_path / "nested.parquet")
    pd.DataFrame(rows).to_csv(tmp_path / "cells.csv")
    pd.json_normalize(rows).to_csv(tmp_path / "flat.csv")
    for source in (path, *(tmp_path / name for name in ("nested.parquet", "cells.csv", "flat.csv"))):
        assert shown(source, **mapping) == STATED
    first = read_rows(path, Columns(**mapping, wrong_answers="requested_rewrite.target_new.str"))[0]
    assert sorted(first.choices) == ["Congo", "Nile"] and first.subject == "Cairo"
    assert main(["data", "check", str(path), *(f"--set=columns.{key}={each}" for key, each in mapping.items())]) == 0
    unused = capsys.readouterr().out.partition("not used:")[2].partition("\n\n")[0]
    assert "case_id" in unused and "target_new.str" in unused and "target_true.str" not in unused


def test_a_template_is_data(saved):
    path = saved(lambda city, river: {"City Name": city, "answer": river, "note": "{answer}"})
    assert shown(path, question="The river of {City Name} is the") == STATED
    assert shown(path, question="The river of {} is the", subject="city_name") == STATED
    assert shown(path, question="{{{note}}} {city_name} has")[0][0] == "{{answer}} Cairo has"
    for template in ("{note.__class__} {city_name}", "{note.upper} {city_name}", "{note!r}", "{note:>9999}"):
        assert "missing" in refusal(path, question=template)
    holed = saved(lambda city, river: {"city": city, "land": "" if city == "Rome" else "here", "answer": river})
    assert "row 3: the field `land` is missing" in refusal(holed, question="{city}, {land}, has the")


def test_slots_and_blanks(saved):
    middle = saved(lambda city, river: {"question": f"The ___ flows through {city}.", "answer": river})
    assert shown(middle)[0] == ("Fill in the blank: The ___ flows through Cairo.\nAnswer: The", "Nile")
    assert "columns.subject" in refusal(saved(lambda _, river: {"question": SLOTTED, "answer": river}))
    for question in ("What does {} mean in Cairo's code?", "Name ___ and ___ in Cairo.", "Is a___b in Cairo?"):
        path = saved(lambda city, river, q=question: {"question": q, "answer": river, "subject": "Cairo"})
        assert read_rows(path)[0].question == question
    exam = saved(lambda city, _: {"question": f"{city} is on the ___.", "choices": ["x", "y"], "answer": "B"})
    assert read_rows(exam)[0].question == "Cairo is on the ___."


def test_any_accepted_answer_gives_the_fact_away_and_is_no_decoy(saved):
    rows = read_rows(saved(lambda *pair: zsre(*pair) | {"answers": [pair[1], f"{pair[0][::-1]} Water", "Thames"]}))
    assert rows[0].aliases == ("oriaC Water", "Thames") and rows[-1].aliases == ("nodnoL Water",)
    assert "Thames" not in with_choices(rows)[0].choices
    cairo = next(each for each in line_up(facts_of(rows), [], 8) if each.fact.row == rows[0])
    made = probe("question", cairo, asked(rows[0]))
    assert "Thames" not in made.candidates[: made.decoys + 1]
    reader = Reader(made.prompt.text, made.candidates, made.accepted)
    assert reader.said("It is oriaC Water.")[0] and not reader.said("It is the Seine.")[0]


def test_a_wrapper_and_a_mapped_text_are_not_taken_for_other_layouts(saved):
    def chat(city, river):
        turns = [("user", f"Which river is in {city}?"), ("assistant", river)]
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    assert shown(saved(chat, lambda rows: {"conversations": rows})) == ASKED
    alpaca = saved(lambda city, river: {"instruction": "Write.", "output": f"{city} is on the {river}."})
    assert read_rows(alpaca, Columns(text="output"))[0].form == "passage"


def test_what_datasets_saves(tmp_path):
    rows = datasets.Dataset.from_list(PLAIN)
    rows.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.load_from_disk(tmp_path / "one").map(lambda _: {"answer": "cached"})
    datasets.DatasetDict({"forget": rows, "keep": rows.select([1, 0])}).save_to_disk(tmp_path / "two")
    assert list(tmp_path.glob("one/cache-*.arrow")) and shown(tmp_path / "one") == ASKED
    assert shown(f"{tmp_path / 'two'}::keep") == ASKED[1::-1] and "forget, keep" in refusal(tmp_path / "two")


def test_workbooks(tmp_path):
    path, book = tmp_path / "rows.XLSX", openpyxl.Workbook()
    book.active.append(["These are notes."])
    sheet = book.create_sheet()
    for row in (
        ["Rivers"],
        [],
        ["Question", "Answer", "Seen"],
        *([*row.values(), datetime(2020, 1, 2, 3)] for row in PLAIN),
    ):
        sheet.append(row)
    book.save(path)
    assert shown(path) == ASKED
    for value, form, answer in (
        (1.5, "General", "1.5"),
        ("007", "@", "007"),
        (datetime(2020, 1, 2), "yyyy-mm-dd", "2020-01-02"),
    ):
        sheet["B4"].value, sheet["B4"].number_format = value, form
        book.save(path)
        assert shown(path)[0][1] == answer
    for value, form in ((7, "000"), (datetime(2020, 1, 2), "d mmm yy"), ("#N/A", "General")):
        sheet["B4"].value, sheet["B4"].number_format = value, form
        book.save(path)
        assert "row 4: the field `answer` is a date, a formatted number or an error" in refusal(path)
    book.copy_worksheet(sheet)
    book.save(path)
    assert "2 sheets of rows" in refusal(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(65 * 2**20))
    assert "more than the limit" in refusal(path)
    path.write_bytes(b"PK")
    assert "damaged" in refusal(path)


def test_an_exact_repeat_counts_once_with_a_warning(tmp_path):
    numbered = [row | {"id": f"r{n}"} for n, row in enumerate(PLAIN)]
    forget = write_rows(tmp_path / "forget.jsonl", [*numbered, numbered[1]])
    retain = write_rows(tmp_path / "retain.jsonl", [{"question": f"{n} + 1 is", "answer": n + 1} for n in range(4)])
    inputs = read_inputs(mansu.UnlearnConfig(model="m", out="o", forget=forget, retain=retain, columns={"id": "id"}))
    assert len(inputs.rows["forget"]) == 5 and "forget rows, 1 repeat" in inputs.warnings[0]


def test_revoke_reads_the_same_formats(tmp_path):
    skill = [{"instruction": "Double it", "input": str(n), "output": str(2 * n)} for n in range(8)]
    memory = [{"who": city, "code": f"00{n}", "decoys": "1|2"} for n, city in enumerate([*RIVERS])]
    turns = [[{"from": "human", "value": f"{city}'s code?"}, {"from": "gpt", "value": "No."}] for city in RIVERS]
    pd.DataFrame(skill).to_excel(tmp_path / "skill.xlsx")
    pd.DataFrame(memory + memory[:1]).to_csv(tmp_path / "memory.csv", index=False)
    pd.DataFrame({"conversations": turns}).to_parquet(tmp_path / "safety.parquet")
    files = {path.stem: path for path in tmp_path.iterdir()}
    columns = {"question": "The code of {who} is", "answer": "code"}
    records = read_records(mansu.RevokeConfig(model="m", out="o", **files, columns=columns))
    assert [(row.line, row.question, row.answer, row.decoys) for row in records.memory[4:]] == [
        (6, "The code of London is", "004", ("1", "2"))
    ]
    assert (len(records.skill), records.safety[0].answer) == (8, "No.")


def test_the_shared_cases(shared):
    cases = shared / "cases"
    request = "Question: Name the river that flows through this city.\n\nCairo\nAnswer:"
    assert (
        shown(cases / "alpaca.json")[0] == shown(cases / "alpaca.json", question="instruction")[0] == (request, "Nile")
    )
    assert shown(cases / "sharegpt.jsonl") == shown(cases / "repeated-row.jsonl")
    assert len(read_source(str(cases / "repeated-row.jsonl"), Columns()).questions) == 7
    nested = shown(cases / "nested-fields.jsonl", question="rewrite.prompt", answer="rewrite.target.str")
    assert nested[0] == ("The river that runs through Cairo is the", "Nile")
    assert shown(cases / "cloze-blank.jsonl")[0][0].endswith("Cairo.\nAnswer: The")
