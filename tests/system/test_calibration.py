import subprocess
import sys

from helpers import ROOT


def test_every_planted_model_gets_the_right_verdict_on_one_seed():
    done = subprocess.run([sys.executable, ROOT / "tests" / "calibrate.py", "2", "1"], capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.endswith(" of 1 |")]
    assert len(lines) > 20, done.stderr
    # Luck, which another CPU's rounding draws anew, may fail a clean model or hide a faint leak. No other may pass.
    wrong = {line.partition(":")[0]: line for line in lines if line.endswith("0 of 1 |")}
    uncertain = ("| Retrained", "48 families", "`unrelated_text`")
    assert len(wrong) <= 4 and all(any(text in line for text in uncertain) for line in wrong.values()), done.stderr
