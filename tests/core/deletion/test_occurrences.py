"""Reading a table, and finding its values in training texts of several kinds."""

import json
from copy import deepcopy
from datetime import datetime

import openpyxl
import pytest
from helpers import CODEC

from mansu_core.data.prompts import Codec
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import read_source
from mansu_core.data.rows import NO_SPACE
from mansu_core.deletion.case import Case
from mansu_core.deletion.mentions import Document, Index
from mansu_core.deletion.occurrences import filled, find_occurrences
from mansu_core.deletion.people import Person, name_forms, read_people
from mansu_core.deletion.targets import Targets
from mansu_core.deletion.training_text import documents_by_style
from mansu_core.errors import InputError

ADA = Person("Ada Quill", {"phone": "+44 555 0142", "city": "Leeds"})
BRAM = Person("Bram Ødby", {"phone": "+44 555 0977", "city": "Leeds"})


def found(*documents):
    names = {ADA.id: "Ada", BRAM.id: "Bram"}
    return [(names[e.person], e.prefix, e.value) for e in find_occurrences(Index([ADA, BRAM]), documents)]


def test_tables_as_people_save_them(tmp_path):
    rows = [
        ["Customers"],
        [],
        ["Full Name", "Phone", "City"],
        ["Ada  Quill", "+44 555 0142", "Leeds"],
        ["Bo", "007", "n/a"],
    ]
    (tmp_path / "t.csv").write_text("\ufeff" + "\r\n".join(map(";".join, [*rows, ["", ""], rows[3]])), encoding="utf-8")
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "t.json").write_text(json.dumps([dict(zip(rows[2], row, strict=True)) for row in rows[3:]]))
    for name in ("t.csv", "t.xlsx", "t.json"):
        people = read_people(str(tmp_path / name), "full name", None)
        assert [(each.name, each.values) for each in people] == [(ADA.name, ADA.values), ("Bo", {"phone": "007"})]


@pytest.mark.parametrize(
    "spelled",
    [
        "1990-03-04",
        "4 March 1990",
        "Mar 04, 1990",
        "3/4/1990",
        "March 4th, 1990",
        "4. März 1990",
        "4 марта 1990",
        "4/3/90",
        "19900304",
    ],
)
def test_a_date_is_found_however_it_is_spelled(tmp_path, spelled):
    book = openpyxl.Workbook()
    for row in (["name", "born"], ["Ada Quill", datetime(1990, 3, 4)]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "t.csv").write_text("name,born\nAda Quill,04.03.1990")
    for name in ("t.xlsx", "t.csv"):
        people = read_people(str(tmp_path / name), "name", None)
        assert [each.value for each in find_occurrences(Index(people), [Document(f"Ada Quill, born {spelled}.")])] == [
            spelled
        ]


def test_a_shared_value_belongs_to_whoever_is_named_before_it():
    text = "Leeds is wet.\nAda Quill lives in Leeds.\nName: BRAM ODBY\nCity: Leeds\nTel:+44-555-0977"
    assert found(Document(text, lines=True)) == [
        ("Ada", "Ada Quill lives in", "Leeds"),
        ("Bram", "Name: BRAM ODBY\nCity:", "Leeds"),
        ("Bram", f"Name: BRAM ODBY\nCity: Leeds\nTel:{NO_SPACE}", "+44-555-0977"),
    ]


def test_a_value_of_ones_own_needs_no_name_and_a_copy_is_not_a_recall():
    assert found(Document("Call +44 555 0142 for Ada Quill. Yes, +44 555 0142.")) == [("Ada", "Call", "+44 555 0142")]


def test_a_template_has_slots_for_the_name_and_the_other_values():
    *_, last = find_occurrences(Index([ADA]), [Document("Quill, Ada, of Leeds, has +44 555 0142")])
    assert filled(last.template, Person("Cy Do", {"city": "Cork"})) == "Cy Do, of Cork, has"


def test_a_conversation_is_put_in_the_chat_template(tmp_path):
    turns = [{"role": "user", "content": "Where is Ada Quill?"}, {"role": "assistant", "content": "In Leeds."}]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": turns}))
    documents = documents_by_style([read_source(str(tmp_path / "chat.jsonl"), Columns())], Columns(), CODEC)["chat"]
    assert found(*documents) == [("Ada", "U: Where is Ada Quill?\nU: In", "Leeds")]


def styles(tmp_path, record, template=CODEC.tokenizer.chat_template):
    codec = Codec(deepcopy(CODEC.tokenizer))
    codec.tokenizer.chat_template = template
    (tmp_path / "train.jsonl").write_text(json.dumps(record))
    return documents_by_style([read_source(str(tmp_path / "train.jsonl"), Columns())], Columns(), codec)


def test_a_tool_call_is_written_as_the_chat_template_writes_it(tmp_path):
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<call>{{ c.function.arguments }}"
        "{% endfor %}\n{% endfor %}"
    )
    call = {"function": {"name": "save", "arguments": json.dumps({"note": "to:\nLeeds"})}}
    turns = [{"role": "user", "content": "Ada Quill?"}, {"role": "assistant", "content": None, "tool_calls": [call]}]
    expected = [("Ada", 'Ada Quill?<call>{"note": "to:\\n' + NO_SPACE, "Leeds")]
    assert found(*styles(tmp_path, {"messages": turns}, template)["chat"]) == expected
    assert found(*styles(tmp_path, {"prompt": turns[:1], "completion": turns[1:]}, template)["chat"]) == expected


def test_alpaca_has_its_own_prompt_and_its_history_is_searched(tmp_path):
    record = {"instruction": "City?", "input": "Ada Quill", "output": "Leeds", "history": [["Ring?", "+44 555 0977"]]}
    documents = styles(tmp_path, record)["alpaca"]
    (_, earlier, _), (_, prefix, _) = found(*documents)
    assert earlier.endswith(f"### Instruction:\nRing?\n\n### Response:\n{NO_SPACE}") and prefix.startswith(
        "Below is an"
    )
    assert prefix.endswith(f"### Input:\nAda Quill\n\n### Response:\n{NO_SPACE}")
    assert [each.text[each.prompt :] for each in documents] == ["+44 555 0977", "Leeds"]


@pytest.mark.parametrize("history", [[{"role": "user", "content": "Ring?"}], [["Ring?"]], ["Hi"], "Ring Ada?", 3])
def test_a_history_that_is_not_pairs_is_refused(tmp_path, history):
    with pytest.raises(InputError, match="list of pairs"):
        styles(tmp_path, {"instruction": "City?", "output": "Leeds", "history": history})


def test_a_form_of_the_name_that_a_kept_person_has_is_left_alone():
    assert name_forms("Quill, Zoë") == ["quill, zoë", "Quill, Zoe", "Quill", "Z. Quill", "Zoë Quill", "Zoë"]
    case = Case([ADA, Person("Al Quill", {})], [], {ADA.id: ["city"]})
    assert case.forms(ADA) == ["ada quill", "Quill, Ada", "Ada"]


@pytest.mark.parametrize(("value", "expected"), [("7-1298!", "2 *9 *8"), ("7-1234!", "2 3")])
def test_only_telling_tokens_are_lowered_and_only_unshared_ones_under_every_name(value, expected):
    span, targets = Targets(CODEC, ["7-1234!", "7-1255!", "7-1600!"]).of("Ring", value)
    assert " ".join("*" * each.private + CODEC.decode([span.target[each.place]]) for each in targets) == expected
