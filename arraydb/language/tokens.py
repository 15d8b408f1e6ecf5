"""Cutting a text into statements, and each of them into tokens."""

import re
from collections.abc import Iterator
from itertools import count
from typing import ClassVar

from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from arraydb_storage import LimitError

from .cursor import MAX_NESTING, Cursor, located

MAX_STATEMENT = 1 << 20
DIALECT = DuckDB()

_FIRST_WINDOW = 1 << 15
_NESTING = {TokenType.L_PAREN: 1, TokenType.L_BRACKET: 1, TokenType.R_PAREN: -1, TokenType.R_BRACKET: -1}
_BLANK = re.compile(r"(?:\s+|--.*|/\*(?s:.*?)\*/)*+")


class _Tokenizer(DuckDB.Tokenizer):
    """Knows no keywords, since only its position tells whether `order` or `time` is one. `::` is two colons."""

    KEYWORDS: ClassVar = {
        symbol: DuckDB.Tokenizer.KEYWORDS[symbol] for symbol in ("==", "!=", "<>", "<=", ">=", "=>", "//", "**", "||")
    }
    HEREDOC_STRINGS: ClassVar = []  # They would swallow `$a+$b`.


def statements(text: str) -> Iterator[Cursor]:
    """A cursor for each statement that is not empty.

    The text is tokenized a window at a time, so that passing a limit costs little however long the text is.
    """
    marks = count()
    start, size = 0, _FIRST_WINDOW
    while True:
        window, last = text[start : start + size], start + size >= len(text)
        tokens = _tokenize(text, start, window, last)
        first = depth = done = 0
        for index, token in enumerate(tokens):
            depth = max(0, depth + _NESTING.get(token.token_type, 0))
            if depth > MAX_NESTING:
                raise located(text, start + token.start, f"nesting passes the limit of {MAX_NESTING}", LimitError)
            if depth == 0 and token.token_type is TokenType.SEMICOLON:
                if index > first:
                    yield Cursor(text, start, tokens[first:index], marks)
                first, done = index + 1, token.end + 1
        if len(window) - done > MAX_STATEMENT or (not done and _runs_on(text, start)):
            raise located(
                text,
                start + done,
                "the statement passes the limit of 1 MB; pass large values as parameters",
                LimitError,
            )
        if last:
            if tokens[first:]:
                yield Cursor(text, start, tokens[first:], marks)
            return
        start, size = start + done, _FIRST_WINDOW if done else min(8 * size, MAX_STATEMENT + 1)


def _runs_on(text: str, start: int) -> bool:
    """Whether the statement is too long even if the first semicolon ends it."""
    return len(text) - start > MAX_STATEMENT and text.find(";", start, start + MAX_STATEMENT + 1) < 0


def _tokenize(text: str, start: int, window: str, last: bool) -> list[Token]:
    tokenizer = _Tokenizer(DIALECT)
    try:
        return tokenizer.tokenize(window)
    except TokenError:
        tokens = tokenizer.tokens
        if not last:  # The window may end inside a string.
            return tokens
        blank = _BLANK.match(window, tokens[-1].end + 1 if tokens else 0)
        at = start + (blank.end() if blank else 0)
        what = {"'": "string", '"': "quoted name", "/": "comment"}.get(text[at : at + 1], "string or comment")
        raise located(text, at, f"this {what} is never closed") from None
