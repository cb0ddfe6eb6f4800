"""`mansu redact`: what it prints. Only a dry run quotes the text."""

from typing import Any

from mansu.loading import assignments, build_config
from mansu.printing import printable
from mansu.redacting import RedactConfig, redact_text
from mansu_core.deletion.redaction import Place
from mansu_core.errors import listed


def redact(set: list[str], **flags: Any) -> int:
    settings = {name: value for name, value in flags.items() if value is not None} | assignments(set)
    result = redact_text(build_config(RedactConfig, None, settings))
    for place in () if result.out else result.places:
        print(f"{place.where:<12} {place.action:<9} {printable(place.field)}: {_quoted(place)}")
    width = max(map(len, result.found))
    print("\n" * (not result.out) + "Places found:")
    for name, count in result.found.items():
        print(f"  {printable(name):<{width}}  {count}")
    dropped, replaced, near = (
        [*dict.fromkeys(place.where for place in result.places if place.action == action)]
        for action in ("dropped", "replaced", "near")
    )
    print(f"Records dropped: {len(dropped)}. Records changed: {len(replaced)}.")
    count = sum(place.action == "near" for place in result.places)
    print(f"Near matches left in: {count}" + f", at {listed(near, 10)}. --dry-run shows them" * bool(near) + ".")
    if missing := [printable(name) for name, count in result.found.items() if not count]:
        print(
            f"Warning: the text has no {listed(missing, 10)} of theirs, unless it is spelled in a way that was missed."
        )
    print(f"Written: {result.out}" if result.out else "This was a dry run, and nothing was written.")
    return 0


def _quoted(place: Place) -> str:
    before, match, after = map(printable, place.context)
    return f"{before}>>{match}<<{after}"
