import shutil
import subprocess
import sys
import zipfile

from helpers import ROOT


def test_the_wheel_holds_every_file_under_its_installed_name(tmp_path):
    packages = {"flows": "mansu", "tasks": "mansu_tasks", "mansu_core": "mansu_core"}
    for name in packages:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        f"{installed}/{path.relative_to(tmp_path / name)}"
        for name, installed in packages.items()
        for path in (tmp_path / name).rglob("*.*")
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True
    )
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected
