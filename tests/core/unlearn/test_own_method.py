import sys

import pytest

from mansu import InputError
from mansu_core.unlearn.own_method import find_method

SOURCE = """
from mansu import Defaults, Method, from_loss
{}
METHOD = Method("mine", Defaults(STEPS, 0.1, 3, 0.0), from_loss(min))
OTHER = Method("mine", Defaults(STEPS, 0.1, 3, 0.0), from_loss(max))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "line", "helper"),
    [
        ("flat", "from flat_helper import STEPS", "flat_helper.py"),
        ("lab.losses", "from .numbers import STEPS", "lab/numbers.py"),
        ("kit.losses", "from kit import STEPS", "kit/__init__.py"),
    ],
)
def test_a_change_to_anything_that_it_imports_is_run_and_changes_its_digest(folder, name, line, helper):
    (file := folder / f"{name.replace('.', '/')}.py").parent.mkdir(exist_ok=True)
    file.write_text(SOURCE.format(line))
    found = []
    for steps in (1, 2, 1):
        (folder / helper).write_text(f"STEPS = {steps}")
        found.append(find_method(f"{name}:METHOD"))
    assert [each.defaults.steps for each in found] == [1, 2, 1]
    assert found[0].digest == found[2].digest != found[1].digest
    assert find_method(f"{name}:OTHER").digest != found[2].digest


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("npoo", "", "should be one of .*npo.*my_method:METHOD"),
        ("broken.py", "", "should be one of"),
        ("absent:METHOD", "", "Cannot import .* `absent`"),
        ("this:METHOD", "", "Cannot import .* `this`"),
        ("broken:METHOD", "def", "SyntaxError"),
        ("broken:METHOD", "import no_such_library", "No module named 'no_such_library'"),
        ("broken:METHOD", "raise SystemExit(0)", "SystemExit"),
        ("broken:METHOD", "", "has no attribute 'METHOD'"),
        ("broken:METHOD", "METHOD = 3", "should be a `mansu.Method`"),
    ],
)
def test_one_that_cannot_be_imported_is_bad_input(folder, name, source, message):
    (folder / "broken.py").write_text(source)
    with pytest.raises(InputError, match=message):
        find_method(name)
