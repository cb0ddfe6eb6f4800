"""A step whose output changes must get a new version, or stores would serve its old results."""

import subprocess
import sys

import pytest
from helpers import ROOT


def test_no_steps_output_has_changed_under_its_version():
    done = subprocess.run([sys.executable, ROOT / "tests/fingerprints.py"], capture_output=True, text=True)
    if done.returncode == 5:
        pytest.skip(done.stdout)
    assert done.returncode == 0, done.stderr[-2000:]
