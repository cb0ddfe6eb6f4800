import subprocess
import sys

from helpers import ROOT


def test_every_planted_model_gets_the_right_verdict_on_one_seed():
    done = subprocess.run([sys.executable, ROOT / "tests" / "calibrate.py", "2", "1"], capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.endswith(" of 1 |")]
    assert len(lines) > 20, done.stderr
    # A clean model may fail by luck, which another CPU's rounding draws anew. A leak may not pass.
    wrong = [line for line in lines if line.endswith("0 of 1 |")]
    assert len({line.partition(":")[0] for line in wrong}) <= 3, done.stderr
    assert all(line.startswith("| Retrained") for line in wrong), done.stderr
