"""Whom a name selects, and who is who from one table to the next."""

import random
import unicodedata
from dataclasses import replace

import pytest
from customers import write_table
from helpers import CODEC

import mansu
from mansu import InputError
from mansu.jobs.forget.record import references
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import read_source
from mansu_core.deletion.case import entries_of
from mansu_core.deletion.history import History
from mansu_core.deletion.identity import NewTable, renamed_columns
from mansu_core.deletion.mentions import Document, Index
from mansu_core.deletion.occurrences import find_occurrences
from mansu_core.deletion.people import Person, find_people, read_people
from mansu_core.deletion.training_text import documents_by_style

ADA = {"id": "C-1", "name": "Ada Quill", "phone": "555-0142", "city": "Leeds"}
BRAM = {"id": "C-2", "name": "Bram Tolley", "phone": "555-0977", "city": "Leeds"}
CLEO = {"id": "C-3", "name": "Cleo Wick", "phone": "555-0318", "city": "Cork"}
UNLIKE = [
    ("Lê Thị Thúy", "Lê Thị Thùy"),
    ("Zoe Quill", "Zoë Quill"),
    ("Ida Weiss", "Ida Weiß"),
    ("カトウ ミキ", "ガトウ ミキ"),
    ("Андреи Лис", "Андрей Лис"),
    ("น้อย ใจดี", "น่อย ใจดี"),
    ("जरा खान", "ज़रा खान"),
    ("Li Nan", "Lin An"),
]


def named(*names):
    return [Person(name, {"n": str(n)}, f"line {n}") for n, name in enumerate(names, 2)]


@pytest.mark.parametrize(("asked", "other"), UNLIKE)
def test_a_name_that_differs_in_a_mark_is_another_persons(asked, other):
    with pytest.raises(InputError, match=r"is not in the table\. See line 3, with a similar name"):
        find_people(named("Bo", other), [("It", asked)])
    for name in (asked, other):
        assert [person.name for person in find_people(named(asked, other), [("It", name)])] == [name]


@pytest.mark.parametrize(
    "typed", ["lê thị thúy", " LÊ  THỊ\u00a0THÚY ", unicodedata.normalize("NFD", "Lê Thị Thúy"), "LêThịThúy"]
)
def test_case_and_spacing_do_not_matter(typed):
    assert find_people(named(*UNLIKE[0]), [("It", typed)])[0].place == "line 2"


def test_an_exact_match_wins():
    people = named("Jo van Dijk", "Jo Van Dijk")
    assert find_people(people, [("It", "Jo Van Dijk")]) == people[1:]
    with pytest.raises(InputError, match="matches 2 people"):
        find_people(people, [("It", "jo van dijk")])


def test_names_that_differ_in_a_mark_are_told_apart_in_the_text_and_in_the_record(tmp_path):
    rows = [{"name": name, "city": "Huế"} for name in UNLIKE[0]]
    people = read_people(str(write_table(tmp_path / "t.csv", rows)), "name", None)
    found = find_occurrences(Index(people), [Document(f"{name} lives in Huế") for name in UNLIKE[0]])
    assert [(each.person, each.prefix) for each in found] == [(p.id, f"{p.name} lives in") for p in people]
    first, second = references(History(people, requests=[{p.id: ["city"]} for p in people]), "key").values()
    assert second == f"{first}-2"


@pytest.fixture
def then(tmp_path):
    """Ada is deleted from the first table. Gives the names and values that are deleted, and kept, after the second."""

    def read(rows, label, without):
        rows = [{key: value for key, value in row.items() if key not in without} for row in rows]
        return read_people(str(write_table(tmp_path / "t.csv", rows)), "name", label)

    def merge(rows, labels=("", ""), without=(), said=None, fields=None):
        known, rows = read([ADA, BRAM, CLEO], labels[0], without), read(rows, labels[1], without)
        history = History(known).with_request({known[0].id: fields or sorted(known[0].values)}, not fields)
        rows = [row.renamed(renamed_columns(known, rows)) for row in rows]
        case = history.with_people(NewTable(known, rows, history.case.deleted, labels).people(said or {})).case
        return [{(e.person.name, e.cell) for e in own if e.field != "id"} for own in (case.forget, case.kept)]

    return merge


def values(*rows):
    return {(row["name"], row[field]) for row in rows for field in ("phone", "city")}


TABLES = {
    "labelled": {"labels": ("id", "id")},
    "label added": {"labels": ("", "id")},
    "ids": {},
    "bare": {"without": ["id"]},
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("change", [{}, {"name": "Ada Marsh"}, {"phone": "555-0666"}, {"phone": "555 0142"}])
def test_a_deleted_person_stays_one_person(then, table, change):
    more = {("Ada Quill", "555-0666")} if change.get("phone") == "555-0666" else set()
    assert then([CLEO, ADA | change, BRAM], **TABLES[table]) == [values(ADA) | more, values(BRAM, CLEO)]


@pytest.mark.parametrize("table", TABLES)
def test_a_kept_person_has_every_value_that_any_table_gave_them(then, table):
    moved = BRAM | {"phone": "555-0700", "city": "Graz"}
    assert then([moved], **TABLES[table]) == [values(ADA), values(BRAM, moved, CLEO)]


@pytest.mark.parametrize("table", ["labelled", "label added", "ids"])
@pytest.mark.parametrize("beside", [[], [ADA]])
def test_a_namesake_with_another_id_is_kept(then, table, beside):
    other = ADA | {"id": "C-9", "phone": "555-0999"}
    assert then([other, *beside, BRAM, CLEO], **TABLES[table]) == [values(ADA), values(other, BRAM, CLEO)]


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ({"phone": "555-0999", "city": "Graz"}, "bare"),
        ({"name": "Eve Quill"}, "bare"),
        ({"id": "C-9"}, "labelled"),
        ({"name": "Eve Pike", "phone": "555-0999"}, "labelled"),
    ],
)
def test_a_row_that_may_or_may_not_be_a_deleted_person_is_asked_about(then, change, table):
    rows = [BRAM, CLEO, row := ADA | change]
    with pytest.raises(InputError, match=r"line 2 in an earlier version, and was deleted.*same_person=4") as error:
        then(rows, **TABLES[table])
    assert "Quill" not in str(error.value) and "555" not in str(error.value)
    assert then(rows, **TABLES[table], said={4: True})[0] == values(ADA, row | {"name": ADA["name"]})
    assert then(rows, **TABLES[table], said={4: False}) == [values(ADA), values(*rows)]


def test_rows_that_are_numbered_afresh_are_the_same_people(then):
    assert then([BRAM | {"id": "C-1"}, CLEO | {"id": "C-2"}]) == [values(ADA), values(BRAM, CLEO)]


def test_a_new_column_goes_only_for_those_who_asked_for_everything_and_a_renamed_one_stays_itself(then):
    rows = [{"name": r["name"], "tel": r["phone"], "city": r["city"], "pet": r["id"] * 2} for r in (ADA, BRAM, CLEO)]
    assert then(rows, without=["id"])[0] == values(ADA) | {("Ada Quill", "C-1C-1")}
    deleted, kept = then(rows, without=["id"], fields=["phone"])
    assert deleted == {("Ada Quill", "555-0142")} and not deleted & kept


@pytest.mark.parametrize("seed", range(20))
def test_with_labels_no_edit_of_the_table_changes_who_is_who(seed):
    rng = random.Random(seed)

    def row(number, given):
        cells = {"phone": f"555-{rng.randrange(10_000):04}", "city": rng.choice("AB")}
        return Person(f"{given} {rng.choice(['Quill', 'Wick'])}", cells, "line 1", f"C-{number}", f"{rng.random()}")

    people = [row(n, rng.choice(["Ada", "Bram"])) for n in range(12)]
    ids = {person.label: person.id for person in people}
    for turn in range(1, 4):
        rows = [row(p.label[2:], p.name.split()[0]) for p in rng.sample(people, 9)] + [row(100 * turn, "Ada")]
        people = NewTable(people, rows, list(ids.values())[:3], ("id", "id")).people({})
        by_label = {person.label: person for person in people}
        assert len(by_label) == 12 + turn and all(by_label[label].id == id for label, id in ids.items())
        assert all(each.values["phone"] in by_label[each.label].every("phone") for each in rows)


def test_saying_that_a_column_was_not_trained_on_excuses_later_values_only_if_the_text_has_none():
    people = [Person(p["name"], {"phone": p["phone"], "id": p["id"]}) for p in (ADA, BRAM, CLEO)]
    history = History(people, find_occurrences(Index(people), [Document("Cleo Wick has 555-0318")]))
    history = history.with_request({people[0].id: ["id", "phone"]}, True).with_untrained(["id", "phone"])
    assert not history.case.not_in_text(history.untrained)
    later = history.with_request({people[1].id: ["id", "phone"]}, True)
    assert [entry.cell for entry in later.case.not_in_text(later.untrained)] == ["555-0977"]


def test_a_value_that_a_later_table_spells_as_the_text_does_is_found():
    person = Person("Ada Quill", {"phone": "5550142"})
    people = [person.with_row(replace(person, values={"phone": "0555-0142"}))]
    history = History(
        people, find_occurrences(Index(people), [Document("Ada Quill has 0555-0142")]), [{person.id: ["phone"]}]
    )
    assert len(history.case.forget) == 2 and not history.case.not_in_text()


@pytest.mark.parametrize(
    "case",
    [
        *("phone-punctuation", "leading-zero", "date-with-time", "two-values-in-cell", "tool-call-escapes", "alpaca"),
        *("value-before-name", "trl-prompt-completion", "split-name"),
    ],
)
def test_every_value_of_a_shared_case_is_found_and_redacted_and_nobody_elses(shared, case, tmp_path):
    table, key = shared / "cases/deletion" / case / "table.csv", "first,last" if case == "split-name" else "name"
    people, (text,) = read_people(str(table), key, None), table.parent.glob("train.*")
    out = mansu.redact(records=table, key=key, text=text, who="Orla Venn", out=tmp_path / text.name).out

    def missing(path):
        by_style = documents_by_style([read_source(str(path), Columns())], Columns(), CODEC)
        found = find_occurrences(Index(people), [each for documents in by_style.values() for each in documents])
        case = History(people, found, [{person.id: sorted(person.values) for person in people}]).case
        return {entry.id for entry in case.not_in_text()}

    assert not missing(text) and missing(out) == {entry.id for entry in entries_of(people[0], people[0].values)}
    assert "Orla" not in out.read_text() and "1326" not in out.read_text()
