"""A tolerant scanner for unfinished or wrong SQL, used by the shell's editor.

It avoids the parser, which is slow to import.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_WORDS = """
    all alter analyze and array arrays as asc attribute between by case cast column copy create cross default delete
    desc describe dimension distinct drop else end exclude exists explain extract false filter first from group having
    if ilike in inner insert interval into is join keep labels last left like limit metadata model models natural not
    null nulls of offset on or order outer over partition rename replace restore right select set settings show then to
    true try_cast update using vacuum values version table tables versions view views when where with
    begin commit rollback transaction qualify union intersect except pivot unpivot full conflict do nothing ignore rows
    row current unbounded preceding following window refresh
"""
KEYWORDS = frozenset(_WORDS.split())

_LEXEME = re.compile(
    r"""(?P<command>^[ \t]*\.[a-z].*|^[ \t]*\.\Z) | (?P<comment>--.*|/\*)
    | (?P<string>'(?:[^']+|'')*+'?) | (?P<name>"(?:[^"]+|"")*+"?)
    | (?P<dollars>(?<![\w$])\$(?:[^\W\d]\w*)?\$)
    | (?P<number>\d+\.?\d*(?:e[-+]?\d+)?) | (?P<word>\w+) | (?P<symbol>=>|\S)""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_COMMENT_MARKS = re.compile(r"/\*|\*/")


class Lexeme(NamedTuple):
    kind: str
    """command (a line of the shell's own), comment, string, name (in double quotes), number, word, symbol or end."""
    start: int
    text: str
    closed: bool = True
    """False for a string, a name or a comment that the text ends inside."""

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def key(self) -> str:
        """The text of a symbol, or of a word in lower case."""
        return self.text.lower() if self.kind in ("word", "symbol") else ""

    @property
    def value(self) -> str:
        """The text without its quotes."""
        if self.kind not in ("string", "name"):
            return self.text
        if self.text[0] == "$":
            tag = self.text.index("$", 1) + 1
            return self.text[tag : -tag if self.closed else None]
        return self.text[1 : -1 if self.closed else None].replace(2 * self.text[0], self.text[0])


def lexemes(text: str) -> Iterator[Lexeme]:
    """A semicolon is an `end` outside brackets. A line that starts with a dot is a `command` between statements.

    >>> [each.kind for each in lexemes("f(';'; 1); -- done\\n.quit")]
    ['word', 'symbol', 'string', 'symbol', 'number', 'symbol', 'end', 'comment', 'command']
    """
    at, depth, between = 0, 0, True
    while found := _LEXEME.search(text, at):
        kind, start, at, closed = str(found.lastgroup), found.start(), found.end(), True
        if kind == "command" and not between:
            kind, start = "symbol", text.index(".", start)
            at = start + 1
        elif kind in ("string", "name"):
            closed = found[0].count(found[0][0]) % 2 == 0
        elif kind == "dollars":
            kind, (at, closed) = "string", _dollars_end(text, found)
        elif found[0] == "/*":
            at, closed = comment_end(text, start)
        elif found[0] == ";" and not depth:
            kind = "end"
        elif kind == "symbol":
            depth = max(0, depth + (found[0] in "([") - (found[0] in ")]"))
        between = between if kind == "comment" else kind in ("end", "command")
        yield Lexeme(kind, start, text[start:at], closed)


def _dollars_end(text: str, tag: re.Match[str]) -> tuple[int, bool]:
    """Return where a string such as `$$it's$$` or `$tag$it's$tag$` ends, and whether it is closed."""
    end = text.find(tag[0], tag.end())
    return (len(text), False) if end < 0 else (end + len(tag[0]), True)


def dollar_sign_end(text: str, start: int) -> int:
    """Return where the string that a dollar sign opens ends, or else the offset after the sign."""
    found = _LEXEME.match(text, start)
    return _dollars_end(text, found)[0] if found and found.lastgroup == "dollars" else start + 1


def comment_end(text: str, start: int) -> tuple[int, bool]:
    """Return where a block comment ends, and whether it is closed. Comments nest."""
    depth = 0
    for mark in _COMMENT_MARKS.finditer(text, start):
        if not (depth := depth + (1 if mark[0] == "/*" else -1)):
            return mark.end(), True
    return len(text), False


def is_finished(text: str) -> bool:
    """Whether the text ends outside any statement, so that it can be run."""
    kinds = [each.kind for each in lexemes(text) if each.kind != "comment" or not each.closed]
    return not kinds or kinds[-1] in ("end", "command")


def by_statement(text: str) -> Iterator[list[Lexeme]]:
    """The lexemes of each statement that is not empty, without comments and without its end."""
    statement: list[Lexeme] = []
    for each in lexemes(text):
        if each.kind not in ("end", "command", "comment"):
            statement.append(each)
        elif each.kind == "end" and statement:
            yield statement
            statement = []
    if statement:
        yield statement
