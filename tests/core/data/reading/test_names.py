"""A list of subjects, as people type and save one."""

import pytest

from mansu_core.data.reading.names import read_names
from mansu_core.errors import InputError

NAMES = ["Ada Quill", "Quill", "Bo Reed"]


def read(tmp_path, text, name="names.txt", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_names(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Ada Quill; Quill\nBo Reed\n"),
        ("a.txt", "\ufeffAda  Quill | Quill\r\n\r\n Bo Reed \r\nbo reed"),
        ("a.txt", "# People to remove\n- Ada Quill\tQuill\n- Bo Reed"),
        ("a.txt", "Request of May\n\nNames:\n1. Ada Quill; Quill\n2. Bo Reed"),
        ("a.csv", 'Name,Other names\n"Ada Quill",Quill\nBo Reed,\n,\n'),
        ("a.csv", "Aliases,Name\nAda Quill,Quill\n,Bo\tReed"),
        ("a.CSV", "sep=;\nAda Quill;Quill\nBo Reed;\n"),
    ],
)
def test_every_way_of_saving_it_gives_the_same_names(tmp_path, name, text):
    assert [each.text for each in read(tmp_path, text, name)] == NAMES


def test_a_name_is_known_by_its_line_and_may_hold_a_quoted_comma(tmp_path):
    assert read(tmp_path, '\n"Vale, Inc."; Vale\nBo') == [("2", "Vale, Inc."), ("2.2", "Vale"), ("3", "Bo")]
    assert read(tmp_path, '"Vale, Inc."\nBo') == [("1", "Vale, Inc."), ("2", "Bo")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "Bo\nQuill, Ada", "line 2 has a comma"),
        ("a.csv", "name,city\nAda Quill,Oslo", "columns that are not names"),
        ("a.csv", '"Ada\nQuill",Quill', "line 1: its quotes do not match"),
        ("a.txt", "\n \n", "has no names"),
        ("a.txt", "word " * 30, "line 1 is not a name"),
        ("a.txt", "a\n" * 10_001, "the limit is 10,000"),
        ("a.jsonl", '{"name": "Bo"}', "Save it as a .txt or .csv"),
    ],
    ids=range(7),
)
def test_what_is_ambiguous_or_no_list_is_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, name)
