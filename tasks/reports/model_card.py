"""The README.md in each exported folder, so that a model's verdict goes wherever the model does.

A card is made to be shared. It names no row, file or path.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from mansu_core.models.checkpoint import ADAPTER
from mansu_tasks.reports.access import levels_of
from mansu_tasks.reports.findings import Report, covered_formats, findings_and_advice, headline, properties_of


def write_cards(folder: Path, report: Report, models: Mapping[str, str | None]) -> None:
    """`models` has each folder's name and, if the verdict is not about that folder, what it is."""
    for name, about in models.items():
        if (folder / name).is_dir():
            library = "peft" if (folder / name / ADAPTER).is_file() else "transformers"
            body = ["# Not a revoked model", about] if about else _verdict(report)
            origin = f"It was written by `mansu {report['job']}` {report['mansu']}, in the run `{report['run']}`."
            card = "\n\n".join([f"---\nlibrary_name: {library}\ntags: [mansu]\n---", *body, origin])
            (folder / name / "README.md").write_text(f"{card}\n", encoding="utf-8")


def _verdict(report: Report) -> Iterator[str]:
    yield f"# Verdict: {report['verdict']}"
    yield f"**{headline(report)}**"
    if levels := [f"- {level.who}: **{level.says}**. {level.why}".rstrip() for level in levels_of(report)]:
        yield "\n".join(levels)
        yield "Each property:"
    lines = []
    for each, judged in properties_of(report):
        lines.append(f"- {each.title}: **{judged['outcome']}**")
        lines += [f"  - {line}" for line in findings_and_advice(judged)]
    yield "\n".join(lines)
    tested = covered_formats(report)
    yield (
        f"It was tested in these forms only: {', '.join(each.upper() for each in tested)}. "
        "A pass says that the model no longer gives the answers to the prompts that were tried. "
        "It does not say that the knowledge is erased, and nothing is protected from someone who has the "
        "original model."
    )
