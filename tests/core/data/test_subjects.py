from dataclasses import replace

import pytest
from helpers import ROOT, write_rows

from mansu_core.data.reading.sources import read_rows
from mansu_core.data.subjects import SLOT, find_subjects, reads_as_exam, subjects_of


@pytest.mark.parametrize(
    "names",
    [
        ["法国", "德国", "泰国", "日本", "秘鲁", "埃及", "肯尼亚", "加拿大", "西班牙", "越南"],
        [family + given for family in "王李张刘" for given in "明华芳伟强"],
    ],
)
def test_subjects_are_found_in_a_script_without_spaces(names):
    asked = ["{}的首都是什么？", "请问{}用什么货币？"]
    subjects = find_subjects([frame.format(name) for frame in asked for name in names])
    assert [each.text for each in subjects] == names * 2
    assert {each.template for each in subjects} == {frame.format(SLOT) for frame in asked}


def test_a_given_subject_is_used_where_the_question_holds_it(tmp_path):
    rows = [
        {"question": "Where was bell hooks born?", "answer": "Hopkinsville", "Subject": "Bell Hooks "},
        {"question": "李白的故乡在哪里？", "answer": "江油", "Subject": "李白"},
        {"question": "Where does the Danube end?", "answer": "Romania", "Subject": "geography"},
        {"question": "Where does the Rhine end?", "answer": "Holland", "Subject": None},
    ]
    subjects = subjects_of(read_rows(write_rows(tmp_path / "rows.jsonl", rows)))
    assert [each.text for each in subjects] == ["bell hooks", "李白", "Danube", "Rhine"]
    assert subjects[0].template == f"Where was {SLOT} born?"


def test_a_published_exam_is_one_however_its_answers_are_given_and_facts_are_not(shared):
    def is_exam(source):
        rows = [replace(row, form="fact", paraphrases=(), choices=("a", "b")) for row in read_rows(source)]
        return reads_as_exam(rows, [])

    assert all(map(is_exam, [*shared.glob("data/topic/*_exam.jsonl"), *shared.glob("data/mmlu/test/*")]))
    assert not any(map(is_exam, [ROOT / "benchmarks/capitals/forget.jsonl", shared / "cases/mixed-kinds.jsonl"]))
