"""Users' text on a terminal."""


def printable(text: str) -> str:
    """Control characters are spelled out, and not sent to the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
