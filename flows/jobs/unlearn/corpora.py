"""A topic is trained on two corpora, whatever the user brought."""

from dataclasses import replace

from mansu.jobs.audit.preparation import Plan, unseen_passages
from mansu_core.data.rows import MIN_ROWS, Row
from mansu_core.errors import InputError
from mansu_tasks.context import Context
from mansu_tasks.payloads import stage_rows
from mansu_tasks.unlearn.topic import write_corpora


def with_corpora(plan: Plan, ctx: Context) -> Plan:
    """In place of questions, and of a missing retain corpus, training gets what the original writes."""
    store, eval_set, retain = ctx.store, plan.eval_set, plan.inputs.rehearsed or plan.inputs.rows.get("retain")
    if "retain" in eval_set.rows and retain and plan.forget[0].form == retain[0].form == "passage":
        return plan
    given = {name: own for name, own in plan.rows.items() if name in ("forget", "retain")}
    written = store.read_json(write_corpora.run("corpora", ctx.for_tests(), given), "rows.json")
    rows = {name: list(map(Row.of, own)) for name, own in written.items()}
    if min(map(len, rows.values())) < MIN_ROWS:
        raise InputError("The model wrote too little on the topic, or beside it. Give both corpora as documents.")
    if "retain" not in eval_set.rows:
        tested, rows["retain"] = unseen_passages(rows["retain"], plan.config)
        eval_set = replace(eval_set, rows=eval_set.rows | {"retain": stage_rows(store, tested)})
    staged = {name: stage_rows(store, own) for name, own in rows.items()}
    return replace(plan, rows=plan.rows | staged, forget=rows["forget"], eval_set=eval_set)
