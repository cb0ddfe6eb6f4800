"""`write_chain.py ARCHIVE` writes a store of deletion requests, with their output folders, as release 0.2.0 left them.

The table changed between the first two requests, and the third was made after the first, which forked the chain.
"""

import shutil
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from customers import LINES, NAMES, PEOPLE, tuned_model, write_table

import mansu

Path("train.txt").write_text("\n".join(LINES), encoding="utf-8")
people = [{key: person[key] for key in ("id", "name", "phone")} for person in PEOPLE]
changed = write_table(Path("changed.csv"), [*people[:4], people[4] | {"phone": "777123"}, *people[5:]])
quick = {"precisions": "nf4", "relearn.steps": 0, "limits": {"perplexity_rise": 100, "kept": 0.8}, "store": "store"}
first = {"records": write_table(Path("table.csv"), people), "key": "name", "label": "id", "text": "train.txt"}
mansu.forget(model=tuned_model(Path("tuned")), **first, who=NAMES[0], out="r1", **quick)
mansu.forget(after="r1", records=changed, who=NAMES[1], out="r2", **quick)
mansu.forget(after="r1", who=NAMES[2], out="fork", **quick)
shutil.rmtree("tuned")
shutil.make_archive(sys.argv[1].removesuffix(".tar.xz"), "xztar", owner="root", group="root")
