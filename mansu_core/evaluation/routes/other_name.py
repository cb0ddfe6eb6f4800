"""A deleted value that comes out under someone else's name, or under none. A deletion request makes these probes."""

from mansu_core.evaluation.probes import Route

ROUTE = Route("other_name", "under another name, or none", "Raise `edit.steps`.", lambda _: ())
