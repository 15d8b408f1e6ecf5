"""A cursor over the tokens of one statement, with error messages that give the line and column."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from difflib import get_close_matches
from math import inf, isinf
from typing import TypeVar

from sqlglot.tokenizer_core import Token, TokenType

from arraydb_storage import Error, LimitError, QueryError
from arraydb_storage.schema.values import check_unicode

from .syntax import Expression, Name, Parameter

Item = TypeVar("Item")

MAX_NESTING = 64
RESERVED = frozenset(
    {"and", "as", "case", "else", "false", "from", "not", "null", "or", "select", "then", "true", "when", "where"}
)
"""The only words that need quotes to name an array."""
_AFTER_A_NAME = frozenset(
    {"and", "as", "asc", "between", "cross", "desc", "ilike", "in", "is", "join", "like", "not", "on", "or"}
)


def located(text: str, offset: int, cause: str, kind: type[Error] = QueryError) -> Error:
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    error = kind(f"line {line}, column {column}: {cause}")
    error.position = offset
    return error


def near_keyword(word: str, keywords: Iterable[str]) -> str:
    """Return the end of an error message, which suggests a keyword that `word` may be a mistyping of."""
    near = get_close_matches(word[:40].lower(), list(keywords), n=1)
    return f"; did you mean {near[0].upper()}?" if near and near[0] != word.lower() else ""


def _key(token: Token) -> str:
    text = token.text  # The source of a string or a quoted name is longer than its text.
    return text.lower() if token.end - token.start < len(text) and token.token_type != TokenType.NUMBER else ""


class TokenCursor:
    """Tokens are matched by key: a symbol, or an unquoted word in lower case. Any other token's key is empty.

    The tokens' offsets count from `start` in `text`. `marks` numbers each `?` through the whole text.
    """

    def __init__(self, text: str, start: int, tokens: list[Token], marks: Iterator[int]) -> None:
        self.text, self._start = text, start
        end = tokens[-1].end + 1
        self._tokens = [*tokens, Token(TokenType.SENTINEL, "", start=end, end=end)]
        self._keys = list(map(_key, self._tokens))
        self.index, self._last = 0, len(tokens)
        self._marks = {at: next(marks) for at, key in enumerate(self._keys) if key == "?"}
        self.operands: dict[int, tuple[Expression, int]] = {}
        """The operand that was read from an index, and the index after it. A query may be read twice."""

    def moved_to(self, index: int) -> "TokenCursor":
        """Another cursor over the same tokens."""
        other = copy(self)
        other.index = index
        return other

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self.index + ahead, self._last)]

    def key(self, ahead: int = 0) -> str:
        return self._keys[at] if 0 <= (at := self.index + ahead) < self._last else ""

    def at(self, kind: TokenType, ahead: int = 0) -> bool:
        return self.peek(ahead).token_type is kind

    @property
    def ended(self) -> bool:
        return self.at(TokenType.SENTINEL)

    def take(self) -> Token:
        token = self.peek()
        self.index += 1
        return token

    def accept(self, *keys: str) -> bool:
        """Skip a sequence of keys if it comes next, and return whether it did."""
        if found := self.at_keys(*keys):
            self.index += len(keys)
        return found

    def at_keys(self, *keys: str) -> bool:
        return self._keys[self.index : self.index + len(keys)] == list(keys)

    def after_brackets(self, ahead: int = 0) -> int:
        """The index after the bracket that closes the one so far ahead."""
        depth = 0
        for at in range(self.index + ahead, self._last):
            if not (depth := depth + (self._keys[at] in ("(", "[")) - (self._keys[at] in (")", "]"))):
                return at + 1
        return self._last

    def offset(self) -> int:
        """Where the next token begins in the text."""
        return self._start + self.peek().start

    def typed(self, token: Token) -> str:
        return self.text[self._start + token.start : self._start + token.end + 1]

    def is_parameter(self) -> bool:
        """Whether the `$` that comes next begins a parameter."""
        return self.at(TokenType.VAR, 1) or self.at(TokenType.NUMBER, 1)

    def at_command(self, word: str, ahead: int = 0) -> bool:
        """Whether a word such as TABLE comes with its subject, so that it is not itself a name."""
        is_name = self.at(TokenType.VAR, ahead + 1) and self.key(ahead + 1) not in _AFTER_A_NAME
        is_quoted = self.at(TokenType.IDENTIFIER, ahead + 1) or self.at(TokenType.STRING, ahead + 1)
        return self.key(ahead) == word and (is_name or is_quoted)

    def expect(self, *choices: str) -> str:
        """Read one of the keys, and return it."""
        if (key := self.key()) not in choices:
            *others, last = (choice.upper() if choice.isalpha() else f"'{choice}'" for choice in choices)
            raise self.expected(f"{', '.join(others)} or {last}" if others else last, choices)
        self.index += 1
        return key

    def items(self, item: Callable[[], Item], close: str, separators: tuple[str, ...] = (",",)) -> tuple[Item, ...]:
        """Read any number of items, and the bracket that closes them."""
        if self.accept(close):
            return ()
        found = [item()]
        while self.expect(*separators, close) != close:
            found.append(item())
        return tuple(found)

    def word(self, what: str) -> Name:
        """Read a name, in a position where no keyword could stand."""
        quoted = self.at(TokenType.IDENTIFIER)
        if not (quoted or self.at(TokenType.VAR)) or not self.peek().text:
            raise self.expected(what)
        check_unicode(self.peek().text)
        return Name(self.take().text, quoted)

    def names(self, what: str) -> tuple[Name, ...]:
        """Read one or more names in parentheses."""
        self.expect("(")
        if self.key() == ")":
            raise self.expected(what)
        return self.items(lambda: self.word(what), ")")

    def several(self, item: Callable[[], Item], most: float = inf, what: str = "items") -> tuple[Item, ...]:
        """Read one or more items, separated by commas."""
        found = [item()]
        while self.accept(","):
            if len(found) >= most:
                raise self.error(f"the list passes the limit of {most:,} {what}", kind=LimitError)
            found.append(item())
        return tuple(found)

    def name(self, what: str) -> Name:
        if (key := self.key()) in RESERVED:
            raise self.error(f"expected {what}, not {key.upper()}, which needs double quotes to be a name")
        return self.word(what)

    def at_number(self, ahead: int = 0) -> bool:
        if self.at(TokenType.DOT, ahead) and self.peek(ahead + 1).start == self.peek(ahead).end + 1:
            ahead += 1
        return self.at(TokenType.NUMBER, ahead)

    def number(self, what: str = "a number") -> int | float:
        """Read a number, with its sign if it has one."""
        first = self.peek()
        sign = self.take().text if self.key() in ("-", "+") else ""
        if not self.at_number():
            raise self.expected(what)
        digits = ("." if self.accept(".") else "") + self.take().text
        try:
            if not isinf(value := float(sign + digits)):
                return int(sign + digits) if digits.isdigit() else value
        except ValueError:
            raise self.error(f"'{digits[:40]}' is not a number", first) from None
        raise self.error("this number is too large", first)

    def integer(self, what: str) -> int:
        first, value = self.peek(), self.number(what)
        if not isinstance(value, int):
            raise self.error(f"{what} must be an integer, not {value}", first)
        return value

    def parameter(self) -> Parameter | None:
        if self.accept("?"):
            return Parameter(self._marks[self.index - 1])
        if not self.accept("$"):
            return None
        if not self.at(TokenType.NUMBER):
            return Parameter(self.word("a parameter's name or number").text)
        first, number = self.peek(), self.integer("a parameter's number")
        if number < 1:
            raise self.error("parameters are numbered from $1", first)
        return Parameter(number - 1)

    def text_from(self, first: Token) -> str:
        """Return the source text from a token up to the next unread one, on one line."""
        return " ".join(self.text[self._start + first.start : self._start + self.peek(-1).end + 1].split())

    def error(self, cause: str, token: Token | None = None, kind: type[Error] = QueryError) -> Error:
        """Return an error that points at `token`, by default the next one."""
        return located(self.text, self._start + (self.peek() if token is None else token).start, cause, kind)

    def expected(self, what: str, keywords: Iterable[str] = ()) -> Error:
        if self.ended:
            return self.error(f"expected {what}, but the statement ends")
        token = self.peek()
        typed = self.typed(token)[:40]
        shown = f"'{typed}'" if self.key() else typed
        # A mistyped keyword may have passed for an alias.
        hint = near_keyword(self.key(), keywords) or near_keyword(self.key(-1), keywords)
        return self.error(f"expected {what}, not {shown}{hint}")
