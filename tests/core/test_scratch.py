import os
import signal
import subprocess
import sys
from pathlib import Path

from mansu_core.scratch import abandoned_folders, scratch_folder


def test_only_a_killed_process_loses_its_temporary_folder(temporary):
    script = "from mansu_core.scratch import *\nwith scratch_folder() as f: (f / 'rows').touch(); print(f); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(temporary)}}
    (mine := temporary / "mansu-notes" / "a.txt").parent.mkdir()
    mine.touch()
    with subprocess.Popen([sys.executable, "-uc", script], **pipes, text=True) as process:
        rows = Path(process.stdout.readline().strip()) / "rows"
        assert abandoned_folders() == [] and not rows.parents[1].stat().st_mode & 0o077
        process.send_signal(signal.SIGKILL)
    assert rows.exists()
    with scratch_folder():
        assert not rows.exists() and mine.exists()
