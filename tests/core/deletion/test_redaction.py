"""What goes from a training text, what stays, and that each format comes back as it was."""

import csv
import io
import json
import random
import unicodedata
from datetime import datetime

import openpyxl
import pandas as pd
import pytest

import mansu
from mansu.cli import main
from mansu_core.deletion.people import Person, read_people
from mansu_core.deletion.redaction import Redactor
from mansu_core.deletion.text_files import TextFile

ADA = Person("Ada Quill", {"phone": "+44 20 7946 0958", "city": "Leeds", "street": "14 Gärtner Row, Ashby"})
BRAM = Person("Bram Oduya", {"phone": "020 7946 0111", "city": "Leeds"})


def redacted(text, suffix=".txt", people=(ADA, BRAM), fields=None):
    redactor = Redactor(people, {people[0].id: fields or people[0].values}, [] if fields else [people[0].id])
    return redactor.redacted(TextFile(suffix, text.encode())).data.decode(), redactor.places


@pytest.mark.parametrize(
    ("value", "spelled"),
    [
        ("+44 20 7946 0958", "(020) 7946-0958"),
        ("020 7946 0958", "+442079460958"),
        ("020 7946 0958", "0044 (0)20 7946 0958"),
        ("569-184-1326 x12", "tel5691841326"),
        ("5691841326", "٥٦٩١٨٤١٣٢٦"),
        ("5691841326", "５６９－１８４－１３２６"),
        ("GB82WEST12345698765432", "gb82 west 1234 5698 7654 32"),
        ("ada.q@example.org", "ada.q%40example.org"),
        ("ada.q@example.org", r"to:\\nada.q&#64;example.org"),
        ("Gärtnerstraße 14", r"G\u00e4rtnerstra\u00dfe 14"),
        ("Gärtnerstraße 14", "GAERTNERSTRASSE 14"),
        ("Gärtnerstraße 14", unicodedata.normalize("NFD", "Gärtnerstraße 14")),
        ("52140.5", "52,140.50"),
    ],
)
def test_a_value_goes_however_it_is_spelled_and_with_no_name_beside_it(value, spelled):
    kept = "Bram Oduya is in Leeds.\n"
    assert redacted(f"See {spelled} now.\n{kept}", people=[Person("Ada Quill", {"x": value}), BRAM])[0] == kept


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Ada Quill", "QUILL, ADA rang"),
        ("Ada Quill", "Ada M. Quill rang"),
        ("Ada Quill", "user adaquill7 rang"),
        ("Ada Quill", "So Ada\nQuill rang"),
        ("Иван Петров", "Позвоните Ивану Петрову"),
        ("김민수", "김민수는 전화했다"),
        ("山田 花子", "山田花子さんです"),
    ],
)
def test_a_name_goes_in_any_script(name, text):
    left = redacted(f"{text}\nBram Oduya rang\n", people=[Person(name, {"x": "1"}), BRAM])[0]
    assert left.replace(" rang\n", "").strip() == "Bram Oduya"


def test_a_shared_record_keeps_the_other_persons_part():
    text = "Ada Quill, of Leeds, met Bram Oduya, of Leeds. Ms Quill lives at Gärtner Row, and her number ends in 0958."
    expected = "[name], of [city], met Bram Oduya, of Leeds. Ms [name] lives at 14, and her number ends in [phone]."
    assert redacted(text.replace("Gärtner Row", "14 Gärtner Row"))[0] == expected.replace("14", "[street]")


def test_what_nothing_shows_to_be_theirs_stays_and_is_counted():
    text = "Leeds is wet.\nA quill is a pen.\nMs Quill rang.\nBram Oduya is in Leeds.\n"
    left, places = redacted(text)
    assert left == text and [(p.where, p.field, p.action) for p in places] == [
        ("line 1", "city", "near"),
        ("line 3", "name", "near"),
    ]
    assert redacted("Ms Quill is in Leeds.\n")[0] == ""


def test_someone_whose_name_is_nearly_theirs_stays():
    people = [
        Person("Lê Thị Thúy", {"x": "1"}),
        Person("Lê Thị Thùy", {"x": "2"}),
        Person("Lê Thị Thúy An", {"x": "3"}),
    ]
    assert redacted("Lê Thị Thúy\nLê Thị Thùy\nLê Thị Thúy An\n", people=people)[0] == "Lê Thị Thùy\nLê Thị Thúy An\n"


def test_a_paragraph_is_one_record_and_a_field_can_go_alone():
    text = "Name: Ada Quill\r\nLikes: sailing\r\nCity: Leeds\r\n\r\nName: Bram Oduya\r\nCity: Leeds\r\n"
    assert redacted(text)[0] == "Name: Bram Oduya\r\nCity: Leeds\r\n"
    lines = "Ada Quill, of Leeds: 020 7946 0958\nRing Ada Quill on 020 7946 0958\nAda Quill sails\n"
    assert redacted(lines, fields=["phone"])[0] == "Ada Quill, of Leeds: [phone]\nAda Quill sails\n"


def test_a_tool_calls_arguments_stay_json():
    def record(name, phone):
        call = json.dumps({"who": [name, "Bram Oduya"], name: {"phone": phone}})
        return {"messages": [{"role": "assistant", "tool_calls": [{"function": {"arguments": call}}]}]}

    assert json.loads(redacted(json.dumps(record("Ada Quill", 2079460958)), ".jsonl")[0]) == record("[name]", "[phone]")


def test_a_file_of_one_record_is_not_taken_for_a_list_of_them():
    record = {"name": "Ada Quill", "city": "Leeds"}
    assert redacted(json.dumps(record | {"orders": [{"item": "kite"}]}), ".jsonl")[0] == ""
    assert json.loads(redacted(json.dumps(record, indent=1), ".json")[0]) == []


def as_csv(rows):
    csv.writer(file := io.StringIO(), delimiter=";").writerows([["Notes"], ["Text", "N"], *(r.values() for r in rows)])
    return f"\ufeff{file.getvalue()}".encode()


FORMATS = {
    ".jsonl": (lambda rows: "".join(f"{json.dumps(row)}\r\n" for row in rows).encode(), bytes),
    ".json": (lambda rows: json.dumps(rows, indent=1).encode(), json.loads),
    "-wrapped.json": (lambda rows: json.dumps({"version": 1, "data": rows}).encode(), json.loads),
    ".csv": (as_csv, bytes),
    ".parquet": (
        lambda rows: pd.DataFrame(rows).to_parquet(),
        lambda data: pd.read_parquet(io.BytesIO(data)).to_dict(),
    ),
}


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text("name,city\nAda Quill,Leeds\nBram Oduya,Cork\n")
    return {"records": tmp_path / "t.csv", "key": "name", "who": "Ada Quill"}


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_format_comes_back_as_it_came(table, tmp_path, suffix):
    write, read = FORMATS[suffix]
    rows = [{"Text": text, "N": n} for n, text in enumerate(["Ada Quill", 'a "b";\nc', "Bram Oduya; Ada Quill"])]
    (text := tmp_path / f"train{suffix}").write_bytes(write(rows))
    result = mansu.redact(**table, text=text, out=tmp_path / f"out{suffix}")
    assert read(result.out.read_bytes()) == read(write([rows[1], {"Text": "Bram Oduya; [name]", "N": 2}]))
    assert result.found == {"name": 2, "city": 0} and not result.out.stat().st_mode & 0o077


def test_one_request_after_another_leaves_what_both_together_do():
    rng = random.Random(0)
    people = [
        Person(f"{a} {b}", {"phone": str(rng.randrange(10**8, 10**9))}) for a in ("Ada", "Bo") for b in ("Fenn", "Holt")
    ]
    lines = [
        " and ".join(f"{p.name} has {p.values['phone']}" for p in rng.sample(people, rng.randint(1, 3)))
        for _ in range(60)
    ]
    file = TextFile(".txt", "\n".join(lines).encode() + b"\n")

    def without(file, *gone):
        return Redactor(people, {p.id: ["phone"] for p in gone}, [p.id for p in gone]).redacted(file)

    both = without(file, *people[:2])
    assert without(without(file, people[0]), *people[:2]) == both and b"Ada" not in both.data
    for person in people[2:]:
        assert both.data.count(phrase := f"{person.name} has {person.values['phone']}".encode()) == file.data.count(
            phrase
        )


def test_a_workbook_with_number_formats_and_a_total_loads(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Name", "Zip", "Owed", "Seen"],
        ["Ada Quill", 8331, 1200.5, datetime(2020, 1, 2, 9, 30)],
        ["Total", None, 1200.5],
    ):
        book.active.append(row)
    book.active["B2"].number_format, book.active["C2"].number_format = "00000", "#,##0.00"
    book.save(tmp_path / "t.xlsx")
    (ada,) = read_people(str(tmp_path / "t.xlsx"), "name", None)
    text = "Bram Oduya: Ada Quill, 08331, owes 1,200.50 since 2 January 2020"
    assert redacted(text, people=[ada, BRAM])[0] == "Bram Oduya: [name], [zip], owes [owed] since [seen]"


def test_the_command_quotes_the_text_only_in_a_dry_run_and_never_overwrites_it(table, tmp_path, capsys):
    (text := tmp_path / "train.txt").write_text("Ada Quill\x1b is in Leeds\n")
    command = ["redact", f"--records={table['records']}", "--key=name", "--who=Ada Quill", f"--text={text}"]
    assert main([*command, "--dry-run", f"--out={tmp_path}/out.txt"]) == 0 and not (tmp_path / "out.txt").exists()
    assert "name: >>Ada Quill<<\\x1b is in" in capsys.readouterr().out
    assert main([*command, f"--out={tmp_path}/out.txt"]) == 0 and "Quill" not in (printed := capsys.readouterr().out)
    assert "city  1" in printed and "Records dropped: 1." in printed
    assert main([*command, f"--out={text}"]) == main([*command, f"--out={tmp_path}/out.csv"]) == main(command) == 2
    assert "Ada" in text.read_text()
