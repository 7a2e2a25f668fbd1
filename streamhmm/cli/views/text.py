"""Other people's text, made safe for a terminal."""


def printable(text: str) -> str:
    """With control characters spelled out, so that they move no cursor and start no line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
