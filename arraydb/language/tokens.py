"""Splitting a text into statements, and each statement into tokens."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import ClassVar

from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

from arraydb_storage import LimitError

from .token_cursor import MAX_NESTING, TokenCursor, located
from .tolerant_scanner import Lexeme, comment_end, dollar_sign_end, lexemes

MAX_STATEMENT = 1 << 20
_PREVIEWED = 1 << 15
_NESTING = {"(": 1, "[": 1, ")": -1, "]": -1}
_PLAIN = re.compile(r"""(?:[^;()\[\]'"$/-]++|'[^']*+'?|"[^"]*+"?|--[^\n\r]*+|-|/(?!\*))*+""")
"""Matches everything up to a semicolon, a bracket, a dollar sign or a block comment."""
_DOLLAR_TAG = re.compile(r"\$\w*\$")
_BLANK = re.compile(r"(?:\s+|--.*|/\*(?s:.*?)\*/)*+")


class _Tokenizer(Tokenizer):
    """A tokenizer without keywords, since only its position tells whether `order` or `time` is one.

    `::` is two colons.
    """

    KEYWORDS: ClassVar = {
        symbol: Tokenizer.KEYWORDS.get(symbol, TokenType.OPERATOR)
        for symbol in ("==", "!=", "<>", "<=", ">=", "=>", "//", "**", "||")
    }
    SINGLE_TOKENS: ClassVar = {**Tokenizer.SINGLE_TOKENS, "$": TokenType.PARAMETER}
    VAR_SINGLE_TOKENS: ClassVar = {"$"}


class _ArrayDb(Dialect):
    """A minimal dialect. sqlglot's DuckDB dialect takes 50% longer to import."""

    NUMBERS_CAN_BE_UNDERSCORE_SEPARATED = True


_DIALECT = _ArrayDb()


def statements(text: str, preview: Callable[[TokenCursor], object]) -> Iterator[TokenCursor]:
    """Yield a cursor for each statement that is not empty.

    Tokens are slow to make. So the limits on size and nesting are checked without them, and the beginning of a long
    statement goes to `preview`, which may refuse it, before the rest is tokenized.
    """
    marks, start = count(), 0
    while start < len(text):
        end = _end(text, start)
        if end - start > _PREVIEWED and (tokens := _tokenize(text, start, start + _PREVIEWED, last=False)):
            preview(TokenCursor(text, start, tokens, count()))
        if tokens := _tokenize(text, start, end, last=True):
            yield TokenCursor(text, start, tokens, marks)
        start = end + 1


def _end(text: str, start: int) -> int:
    """The offset of the first semicolon outside brackets, quotes and comments, or else the text's length."""
    at, depth, stop = start, 0, start + MAX_STATEMENT + 1
    while (at := _PLAIN.match(text, at, stop).end()) < min(stop, len(text)):  # type: ignore[union-attr]
        mark = text[at]
        if mark == ";" and not depth:
            return at
        depth = max(0, depth + _NESTING.get(mark, 0))
        if depth > MAX_NESTING:
            raise located(text, at, f"nesting passes the limit of {MAX_NESTING}", LimitError)
        at = min(
            stop, comment_end(text, at)[0] if mark == "/" else dollar_sign_end(text, at) if mark == "$" else at + 1
        )
    if len(text) >= stop:
        raise located(
            text, start, "the statement passes the limit of 1 MB; pass large values as parameters", LimitError
        )
    return len(text)


def _tokenize(text: str, start: int, end: int, last: bool) -> list[Token]:
    tokenizer, (window, quoted) = _Tokenizer(_DIALECT), _without_dollar_quotes(text[start:end])
    try:
        tokens = tokenizer.tokenize(window)
    except TokenError:
        tokens = tokenizer.tokens
        if last:  # Any other window may end inside a string.
            blank = _BLANK.match(window, tokens[-1].end + 1 if tokens else 0)
            at = blank.end() if blank else 0
            what = {"'": "string", '"': "quoted name", "/": "comment"}.get(window[at : at + 1], "string or comment")
            raise located(text, start + at, f"this {what} is never closed") from None
    for token in tokens if quoted else ():
        if token.token_type is TokenType.STRING and (found := quoted.get(token.start)):
            token.text, token.end = found.value, found.stop - 1
    return tokens


def _without_dollar_quotes(window: str) -> tuple[str, dict[int, Lexeme]]:
    """Put a blank string in the place of each string in dollar quotes. sqlglot would take `$a,$b` for one too."""
    if not _DOLLAR_TAG.search(window):
        return window, {}
    quoted = {each.start: each for each in lexemes(window) if each.kind == "string" and each.text[0] == "$"}
    characters = list(window)
    for each in quoted.values():
        characters[each.start : each.stop] = ("''" if each.closed else "'").ljust(len(each.text))
    return "".join(characters), quoted
