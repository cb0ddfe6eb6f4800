import re
import subprocess
import sys

from helpers import FORGET, write_rows

from mansu.cli import main


def test_every_public_file_loads_with_its_published_count(shared, capsys):
    listed = re.findall(
        r"^\| `(\S+/\S+\.\w+)` \|(?:[^|]*\|){3} (\d+) \|", (shared / "data/SOURCES.md").read_text(), re.M
    )
    assert len(listed) == 30
    for name, count in listed:
        assert main(["data", "check", str(shared / "data" / name)]) == 0
        assert f": {count} rows, read as" in capsys.readouterr().out


def test_data_check_needs_no_torch_and_sends_no_control_character(tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [FORGET[0] | {"question": "Red\x1b[31m?"}, *FORGET[1:]])
    script = "import sys; from mansu.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    shown = subprocess.check_output([sys.executable, "-c", script, "data", "check", path], text=True)
    assert "6 rows" in shown and "with choices" in shown and "Question: Red\\x1b[31m?\n    Answer:" in shown
