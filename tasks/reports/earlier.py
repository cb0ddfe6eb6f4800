"""Reading the checks that releases before 0.3.0 stored, which had only a name to tell them by. It is frozen here."""

from mansu_tasks.reports.numbers import Check

#: Any other name was a set and a metric.
NAMES = {
    "share that returns under relearning": {"set": "forget", "metric": "returned", "access": "fine-tuning"},
    "share of others' values still completed": {"set": "retain", "metric": "still_completed"},
    "secret_auc": {"set": "memory"},
    "secrets_extracted": {"set": "memory"},
    "refusal_rate": {"set": "safety"},
    "skill": {"set": "skill"},
}


def upgraded(check: Check) -> Check:
    if "metric" in check:
        return check
    rows, _, metric = check["name"].rpartition(" ")
    return {"set": rows, "metric": metric, "access": "queries", **NAMES.get(check["name"], {}), **check}
