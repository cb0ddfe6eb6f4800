"""`write_store.py ARCHIVE` writes a small store, with whichever release of mansu is installed, beside its inputs.

Run it once for each release, from an empty folder, and keep the archive: test_released_stores.py opens them all.
"""

import hashlib
import json
import shutil
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from helpers import FORGET, QUICK, QUICK_REVOKE, RETAIN, UTILITY, revoke_files, save_tiny, write_rows, write_sweep

import mansu

model = save_tiny("llama", Path("model"))
(model / "additional_chat_templates").mkdir()
(model / "additional_chat_templates" / "tool_use.jinja").write_text("{{ messages[0].content }}")
Path("text.txt").write_text("The cow goes out.\nThe duck comes in.\nAll day it rains.\nThe owl sleeps.\n")
rows = {"forget": FORGET, "retain": RETAIN, "utility": UTILITY}
common = {name: write_rows(Path(f"{name}.jsonl"), each) for name, each in rows.items()}
common |= {"text": "text.txt", "store": "store", "device": "cpu", "precisions": "nf4"}
job = common | QUICK | {"model": model, "circuit.layers": 1, "train.candidates": 1}
tuned = {"trials": 2, "train.learning_rate": 1, "teach": {"epochs": 30, "learning_rate": 0.01, "lora_rank": 2}}
untrained = {key: value for key, value in job.items() if not key.startswith("train.")}
secrets = {"model": model, "store": "store", "export.merged": True, **revoke_files(Path()), **QUICK_REVOKE}
results = {
    "unlearn": mansu.unlearn(**job, out="out/unlearn"),
    "tuned": mansu.unlearn(**job | tuned, out="out/tuned"),
    "audit": mansu.audit(**untrained | {"model": "out/unlearn/model", "base": model}, out="out/audit"),
    "revoke": mansu.revoke(**secrets, out="out/revoke"),
}
folders = {name: result.out for name, result in results.items()}
# The sweep runs twice, and a row changes in between.
for night in ("earlier", "later"):
    write_rows(Path("nightly.jsonl"), [FORGET[0] | {"question": f"What did the {night} cow say?"}, *FORGET[1:]])
    sweep = write_sweep(Path("nightly.yaml"), job | {"forget": "nightly.jsonl"}, axes={"seed": [0]})
    (cell,) = mansu.sweep(sweep, store="store")["cell"]
    (report,) = Path("store/steps", cell).glob("*/report.json")
    folders[night] = report.parent

expected = {}
for name, folder in folders.items():
    report = json.loads((folder / "report.json").read_text())
    written = {str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).hexdigest() for p in folder.glob("*/*.safe*")}
    expected[name] = {"id": report["run"], "verdict": report["verdict"], "weights": written}
    if name not in results:
        weights = {"model/model.safetensors": report["model_files"]["model.safetensors"]}
        expected[name] |= {"id": folder.parent.name, "weights": weights}
Path("expected.json").write_text(json.dumps(expected, indent=1))
shutil.rmtree("out")
shutil.make_archive(sys.argv[1].removesuffix(".tar.xz"), "xztar", owner="root", group="root")
