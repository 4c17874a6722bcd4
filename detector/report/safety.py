"""Keeps text from events as text."""


def printable(text: str) -> str:
    """One line in which control, escape and direction characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
