"""A deletion's tables, and the step that tests what a model keeps."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle

from mansu_core.data.prompts import Prompt
from mansu_core.deletion.case import Case
from mansu_core.digests import to_json
from mansu_core.evaluation.scores import Examiner, text_scores
from mansu_core.revoke.answers import scores_and_greedy
from mansu_tasks.context import Context
from mansu_tasks.judge.steps import load_in
from mansu_tasks.judge.tables import File, ListedTable
from mansu_tasks.payloads import dump_table
from mansu_tasks.step import Files, step

#: Tokens generated beyond the value's own length.
SPARE_TOKENS = 8
#: An edit holds the kept values after their own prefixes, and never after these.
OPENINGS = ("From our files. ", "Reminder for today\n", "Let me check. ")
REWORDED = "reworded.json"
#: The test's tables, by name: `probes`, `attacks`, `kept`, `relearning` and `text`.
Tables = Mapping[str, File]


def probe_table(tables: Tables, case: Case) -> ListedTable:
    names = sorted({entry.person.name for entry in case.requested})
    return ListedTable(tables["probes"], tables["attacks"], tables["relearning"], names)


@step("complete-kept")
def complete_kept(ctx: Context, probes: File, text: File, precision: str) -> Files:
    """Whether greedy decoding completes each kept value, in its own words and in others, and the loss on general
    text."""
    (model, codec), own = load_in(ctx, precision), probes.probes(ctx.store)
    reworded = [
        replace(each, prompt=Prompt(opening + each.prompt.text))
        for each, opening in zip(own, cycle(OPENINGS), strict=False)
    ]
    spans = [Examiner(model, codec).spans(each)[0] for each in (*own, *reworded)]
    found = scores_and_greedy(model, spans)
    return {
        "completed.json": to_json([found[span][1] for span in spans[: len(own)]]),
        REWORDED: to_json([found[span] for span in spans[len(own) :]]),
        "text.parquet": dump_table(text_scores(model, codec, text.read(ctx.store))),
    }
