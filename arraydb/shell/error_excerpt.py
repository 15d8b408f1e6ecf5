"""Showing the line of SQL that caused an error, with carets under the word at fault."""

import re
from itertools import islice

from rich.cells import cell_len

from arraydb_storage import Error
from arraydb_storage.urls import redacted

from ..language.tolerant_scanner import Lexeme, by_statement, lexemes
from ..runtime.printable import printable

_CULPRITS = re.compile(r"(?:\w+: )*")
_QUOTED = re.compile(r"'(.*?)'(?!\w)")
_OPTION = re.compile(r"(\w+) must be")


def excerpt(error: Error, text: str, number: int, width: int) -> list[str]:
    """Return the line at fault and a line of carets.

    `number` is how many statements came before the one that failed.
    """
    if redacted(text) != text:  # A part of the line could show a URL's secret.
        return []
    if error.position is not None:
        start = min(error.position, len(text))
        stop = next((each.stop for each in lexemes(text) if each.start == start), start + 1)
    elif place := _named(str(error), next(islice(by_statement(text), number, None), [])):
        start, stop = place.start, place.stop
    else:
        return []
    margin = f"{text.count(chr(10), 0, start) + 1:>3} | "
    rest = text[start:].partition("\n")[0].rstrip()
    parts = text[text.rfind("\n", 0, start) + 1 : start], rest[: stop - start], rest[stop - start :]
    before, word, after = (printable(each.replace("\t", " ")) for each in parts)
    room = max(width - len(margin), 20)
    word = _within(word, room // 2)
    before = _within(before[::-1], room - cell_len(word) - min(cell_len(after), room // 4))[::-1]
    after = _within(after, room - cell_len(before + word))
    return [margin + before + word + after, " " * (len(margin) + cell_len(before)) + "^" * max(1, cell_len(word))]


def _named(message: str, statement: list[Lexeme]) -> Lexeme | None:
    """Find the word that a message is about: a name that it quotes, or else the option or innermost operator that it
    names.
    """
    cause = _CULPRITS.sub("", message, count=1)
    culprits = message.removesuffix(cause).split(": ")[-2::-1]
    names = [*_QUOTED.findall(cause.partition("; ")[0]), *_OPTION.findall(cause), *culprits]
    return next((each for name in names for each in statement if each.value.casefold() == name.casefold()), None)


def _within(text: str, room: int) -> str:
    if cell_len(text[: room + 1]) <= room and len(text) <= room:
        return text
    text = text[:room]
    while text and cell_len(text) >= room:
        text = text[:-1]
    return text + "…"
