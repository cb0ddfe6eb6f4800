"""The failures that a user is told about in one message, without a traceback."""

from collections.abc import Sequence


class MansuError(Exception):
    """A run could not finish, for a reason that the message explains."""


class InputError(MansuError):
    """The user's files, model or settings cannot be used as they are."""


class BrokenChainError(InputError):
    """A deletion's record or model is not as its hashes say."""


class CancelledError(MansuError):
    """The user has asked for the run to stop."""


def listed(names: Sequence[str], most: int) -> str:
    """For a message, which a long list would drown."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "") or "none"
