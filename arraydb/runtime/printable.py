"""Escaping control characters, so that text from the data cannot steer a terminal."""


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
