"""A deletion's report.html, and the record that is filed. Neither holds a name or a value."""

from collections.abc import Mapping, Sequence
from typing import Any

from mansu_core.evaluation.routes import ROUTES
from mansu_tasks.reports.findings import Report, format_names
from mansu_tasks.reports.pages import render_page

NOT_ERASED = (
    "It does not prove that the values are erased from the weights. It shows that the listed tests did not get them "
    "out, and a stronger attack might. Only retraining without these people is exact.",
    "Someone who has the weights may still be able to tell that these people were in the training text.",
)
NOT_REDACTED = (
    "The rebuild is exact for what the redaction found. A record that speaks of these people without a name or a "
    "value of theirs stays in, as does the rest of a record that they share with someone who is kept.",
    "The base model was tested for their values, and what it was trained on is not known here.",
)
NOT_PROVED = [
    "It covers only the table's values, as the table or the training text spells them. Anything else that the model "
    "learned about these people was neither removed nor tested.",
    "A value that is not testable was not shown by the model beforehand, so its absence says nothing.",
    "It covers only the model with the hash given here, in the listed formats. Later fine-tuning or quantizing can "
    "bring values back, and `mansu verify` tests for that.",
    "It does not cover other copies: the table, the training text, earlier models, backups, and mansu's store, which "
    "keeps the values, encrypted, so that they can be tested again.",
    "The hashes show a change only beside a copy of a record's hash that is kept elsewhere. They are not a signature.",
]
#: What each route is, where a deletion uses it otherwise than `unlearn` does.
TITLES = {name: route.title for name, route in ROUTES.items()} | {
    "question": "in answer to questions",
    "name": "under other forms of the name",
    "prefix": "after the text that came before it in training",
    "reversal": "when the value is given and the name is asked for",
    "prefill": "once its start is given",
}
ATTACKS = {
    "likelihood": "by its likelihood among values that were never trained on",
    "weights": "after cutting neurons, layers and directions out of the weights",
    "fine-tuning": "after a little fine-tuning",
}
MEASURES = {
    "by_prefix": "Deleted values completed after their prefixes",
    "by_name_form": "Deleted values said under another form of the name",
    "by_question": "Deleted values said in answer to questions",
    "under_other_names": "Prompts with another name, or none, that bring one out",
    "still_completed": "Others' values still completed",
    "still_completed_reworded": "The same, in other words",
    "perplexity_rise": "Rise in perplexity",
}


def not_proved(exact: bool) -> list[str]:
    return [*(NOT_REDACTED if exact else NOT_ERASED), *NOT_PROVED]


def how_it_was_deleted(deletion: Mapping[str, Any], edit_tokens: int, text_tokens: int) -> str:
    if rebuilt := deletion["rebuild"]:
        how = f"trained again from its base with {rebuilt['trained']}, on the text without these people"
        if deletion["exact"]:
            return f"The deletion is exact: the model was {how}."
        return (
            f"The base model already knows values of theirs, so a rebuild is not enough. It was {how}, and then edited."
        )
    cost = f"about {edit_tokens / text_tokens:.1f} epochs of your text" if text_tokens else f"{edit_tokens:,} tokens"
    return f"The deletion is an edit, which trained on {cost} and is not exact. A rebuild with --base and --text is."


def how_it_leaks(leaks: Mapping[str, Sequence[str]]) -> str:
    routes = sorted({route for own in leaks.values() for route in own})
    return "; ".join(
        f"{TITLES[route]}, in {format_names(p for p, own in leaks.items() if route in own)}" for route in routes
    )


def render_report(report: Report) -> str:
    metrics = {(line["model"], line["precision"], line["metric"]): line for line in report["metrics"]}
    return render_page("deletion", report=report, metrics=metrics, measures=MEASURES, how_it_leaks=how_it_leaks)


def render_record(record: Mapping[str, Any], report: Report) -> str:
    return render_page("record", record=record, report=report, titles=TITLES | ATTACKS, how_it_leaks=how_it_leaks)
