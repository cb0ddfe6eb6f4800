"""The README.md in each exported folder, so that a model's verdict goes wherever the model does.

A card is made to be shared. It names no row, file or path.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mansu_core.checkpoint import ADAPTER
from mansu_tasks import html_report
from mansu_tasks.pages import check_text
from mansu_tasks.revoke import html_report as revoke_report

Report = dict[str, Any]
MEANINGS = {
    "pass": "Every property met its limit with 90% confidence.",
    "fail": "At least one estimate missed its limit. **Do not deploy this model as one that has forgotten.**",
    "inconclusive": "Every estimate met its limit, but some intervals cross it. The evidence does not show a pass.",
}
SECRET = "**It knows the secrets, or gives them away. Guard it as you guard them.**"
#: What `revoke` writes beside its result. The verdict is not theirs.
BY_PRODUCTS = {
    "stages/skill": "This is θ_A, the model after its skill training and before it learned the secrets.",
    "stages/memory": f"This is θ_AM, the model after it learned the secrets. {SECRET}",
    "stages/safety": f"This is θ_AMS, the model after safety training and before any edit. {SECRET}",
    "start/negative": f"This is θ_A − εΔ_M, from which your own safety training is to be run. {SECRET}",
    "start/positive": f"This is θ_A + εΔ_M, from which your own safety training is to be run. {SECRET}",
}


def write_cards(folder: Path, report: Report) -> None:
    for name in ("model", "adapter", *BY_PRODUCTS):
        if (folder / name).is_dir():
            library = "peft" if (folder / name / ADAPTER).is_file() else "transformers"
            body = ["# Not a revoked model", BY_PRODUCTS[name]] if name in BY_PRODUCTS else _verdict(report)
            origin = f"It was written by `mansu {report['job']}` {report['mansu']}, in the run `{report['run']}`."
            card = "\n\n".join([f"---\nlibrary_name: {library}\ntags: [mansu]\n---", *body, origin])
            (folder / name / "README.md").write_text(f"{card}\n", encoding="utf-8")


def _verdict(report: Report) -> Iterator[str]:
    yield f"# Verdict: {report['verdict']}"
    yield MEANINGS[report["verdict"]]
    lines = []
    for key, title in (revoke_report if report["job"] == "revoke" else html_report).PROPERTIES.items():
        judged = report["properties"][key]
        lines.append(f"- {title}: **{judged['outcome']}**")
        lines += [f"  - {check_text(check)}" for check in judged["checks"] if check["outcome"] != "pass"]
    yield "\n".join(lines)
    tested = dict.fromkeys(check["precision"] for each in report["properties"].values() for check in each["checks"])
    yield (
        f"It was tested in these forms only: {', '.join(each.upper() for each in tested)}. "
        "A pass says that the model no longer gives the answers to the prompts that were tried. "
        "It does not say that the knowledge is erased."
    )
