"""The failures that a user is told about in one message, without a traceback."""


class MansuError(Exception):
    """A run could not finish, for a reason that the message explains."""


class InputError(MansuError):
    """The user's files, model or settings cannot be used as they are."""
