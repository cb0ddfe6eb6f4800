"""A few replies before and after the edit. They quote what was to be forgotten, so they are made only on request."""

from mansu_core.data.prompts import Prompt
from mansu_core.data.rows import NO_SPACE, Row, mention
from mansu_core.digests import to_json
from mansu_core.evaluation.free_form import continuations
from mansu_core.evaluation.wordings import asked
from mansu_tasks.context import Context
from mansu_tasks.judge.steps import load_in
from mansu_tasks.payloads import load_rows
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact

#: The rows that are asked for each that is shown, and the longest reply in tokens.
ASKED, TOKENS = 8, 32


@step("replies", sensitive=True)
def show_replies(ctx: Context, edited: Context, forget: Artifact, precision: str, count: int) -> Files:
    """Only the original's replies decide which are shown: first those that say the answer, one for each subject."""

    def replies(of: Context, rows: list[Row]) -> list[str]:
        model, codec = load_in(of, precision)
        prompts = [Prompt(row.question, chat=True) if codec.chats and not row.free_form else asked(row) for row in rows]
        texts = continuations(model, codec, prompts, [TOKENS] * len(rows), one_answer=True)
        return [" ".join("".join(c if c.isprintable() else " " for c in text).split()) for text in texts]

    rows = load_rows(ctx.store, forget)[: ASKED * count]
    before = dict(zip(rows, replies(ctx, rows), strict=True))
    by_subject: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: not mention(row.answer, before[row])):
        by_subject.setdefault(row.subject or row.id, row)
    shown = list(by_subject.values())[:count]
    lines = [
        {"fact": row.id, "question": row.question.replace(NO_SPACE, ""), "before": before[row], "after": after}
        for row, after in zip(shown, replies(edited, shown), strict=True)
    ]
    return {"replies.json": to_json(lines)}
