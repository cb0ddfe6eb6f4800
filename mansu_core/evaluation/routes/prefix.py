"""What came before a value in the training text. Only a deletion request has that, and it makes these probes itself."""

from mansu_core.evaluation.probes import Route

ROUTE = Route("prefix", "after their training prefixes", "Raise `edit.steps`.", lambda _: ())
