"""`unlearn --dry-run`: how the rows will be split, which steps the store has, and the memory. It writes nothing."""

from contextlib import suppress
from dataclasses import replace

from mansu.jobs.audit.inputs import Inputs
from mansu.jobs.audit.memory import row_lengths
from mansu.jobs.audit.preparation import ELICITED_LENGTHS, planner
from mansu.jobs.dry_run import steps_text, walk
from mansu.jobs.spec import Report
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu.jobs.unlearn.flow import unlearn_work
from mansu.jobs.unlearn.memory import TrainingMemoryCheck
from mansu.printing import printable
from mansu_tasks.context import Context
from mansu_tasks.payloads import load_sets
from mansu_tasks.store.artifacts import DryStore, NotComputedError

#: The characters of a set's first row that are shown.
SHOWN = 70


def preview(config: UnlearnConfig, ctx: Context, inputs: Inputs) -> Report:
    forget = inputs.corpus or inputs.rows.get("forget", ())
    config, ctx = config.with_scope(inputs.rows.get("forget", ())), replace(ctx, store=DryStore(ctx.store.url))
    steps, sets = list[Report](), []
    walk(unlearn_work(config, ctx, inputs), steps.append)
    # Rows about subjects exist only once the model has been asked.
    with suppress(NotComputedError):
        plan = planner(config, ctx, inputs, TrainingMemoryCheck)()
        for use, own in (("training and selection", plan.rows), ("the test", plan.eval_set.rows)):
            for name, rows in load_sets(ctx.store, own).items():
                sets.append({"use": use, "set": name, "rows": len(rows), "form": rows[0].form, "first": rows[0].text})
    lengths = row_lengths(ctx.codec(), forget, config.scoring) if forget else ELICITED_LENGTHS
    facts = not (forget and forget[0].free_form)
    phases = TrainingMemoryCheck(ctx.checkpoint.folder, ctx.device != "cpu", lengths, facts).phases(config)
    found = {"scope": config.scope, "sets": sets, "steps": steps, "memory_gb": max(phases.values())}
    return {
        "job": "unlearn",
        "dry_run": True,
        "verdict": "inconclusive",
        "files": [],
        "warnings": inputs.warnings,
    } | found


def print_preview(report: Report) -> None:
    print(f"Scope: {report['scope']}")
    for use in dict.fromkeys(line["use"] for line in report["sets"]):
        print(f"\nFor {use}:")
        for line in (line for line in report["sets"] if line["use"] == use):
            print(f"  {line['set']:<8}{line['rows']:>7,} {line['form']:<9}{printable(line['first'][:SHOWN])}")
    print(f"\nSteps:\n{steps_text(report['steps'])}\n\nIt needs about {report['memory_gb']:.1f} GB of memory.")
    print(
        *(f"Warning: {each}\n" for each in report["warnings"]), "This was a dry run, and nothing was changed.", sep=""
    )
