"""Parsing expressions, with DuckDB's operator precedence.

sqlglot's parser misreads our operands (`x@3`, `x[::2]`, schemas, calls and names that are SQL keywords) and accepts
much that is wrong, so only its tokens are used.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sqlglot.tokenizer_core import TokenType

from arraydb_storage import LimitError

from .query_text import RESHAPES
from .schema_parser import CAST_TYPES, ZONED, read_type, schema_literal
from .syntax import (
    Aliased,
    Call,
    Cast,
    Dictionary,
    Expression,
    Frame,
    List,
    Literal,
    Order,
    Range,
    Reference,
    Star,
    Subscript,
)
from .token_cursor import MAX_NESTING, TokenCursor

MAX_HEIGHT = 256
"""`a + b + c + ...` has no nesting but makes a tall tree, which every later stage walks by recursion."""

_CONSTANTS = {"true": True, "false": False, "null": None}
_TIERS = ["or", "and", "", "is", "= == <> != < <= > >=", "between in like ilike not", "||", "+ -", "* / // %", "** ^"]
_PRECEDENCE = {key: tier for tier, keys in enumerate(_TIERS, 1) for key in keys.split()}
_NOT, _SIGN = 3, len(_TIERS) + 1
_SPELLINGS = {"==": "=", "!=": "<>", "**": "pow", "^": "pow"}
_UNSUPPORTED = frozenset({"collate", "similar", "glob", "escape", "~", "&", "|"})


class Expressions(ABC):
    """Reads expressions at a cursor."""

    def __init__(self, cursor: TokenCursor) -> None:
        self._cursor = cursor
        self._nesting = 0
        self._height = 0  # An upper bound for the tallest operand of the formula being read.

    @abstractmethod
    def query(self) -> Expression: ...

    @abstractmethod
    def source(self) -> Expression:
        """Read a query or an expression."""

    def at_query(self, ahead: int = 0) -> bool:
        key, following = self._cursor.key(ahead), self._cursor.key(ahead + 1)
        if key == "with":
            return following == "recursive" or self._cursor.key(ahead + 2) in ("as", "(")
        if key in RESHAPES or key == "summarize":
            return (
                following not in ("", ")", ",", "[", "@", ".")
                or self._cursor.at(TokenType.STRING, ahead + 1)
                or self._cursor.at(TokenType.IDENTIFIER, ahead + 1)
            )
        return key in ("select", "from") or (key, following) == ("values", "(")

    def after(self, *keys: str) -> Expression | None:
        """Read the expression after some keywords, if they come next."""
        return self.formula() if self._cursor.accept(*keys) else None

    def formula(self, above: int = 0) -> Expression:
        """Read an expression, up to the first operator whose precedence is at most `above`."""
        cursor, outer = self._cursor, self._height
        self._height, steps, left = 0, 0, self._signed()
        while (tier := _PRECEDENCE.get(key := cursor.key(), 0)) > above:
            left, steps = self._infix(left, key, tier), steps + 1
            self._check_height(steps)
        if key in _UNSUPPORTED:
            raise cursor.error(f"{key.upper()} is not supported")
        self._height = max(outer, self._height + steps)
        return left

    def operand(self) -> Expression:
        """Read an operand: an expression with no operator outside its brackets."""
        cursor, outer = self._cursor, self._height
        self._height = 0
        operand = self._primary()
        while True:
            if cursor.key() == cursor.key(1) == ":" and cursor.key(2) in CAST_TYPES and cursor.accept(":", ":"):
                operand = Cast(operand, read_type(cursor, CAST_TYPES))
            elif cursor.accept("["):
                if cursor.key() == "]":
                    raise cursor.expected("a position or a range")
                with self._nested():
                    operand = Subscript(operand, cursor.items(self._position, "]"))
            else:
                self._height = max(outer, self._height)
                return operand
            self._height += 1
            self._check_height(0)

    def option(self, options: dict[str, Expression], arrow: bool = False) -> None:
        """Add `key value` or a bare `key` to `options`, or with `arrow`, `key => value`."""
        cursor = self._cursor
        first, name = cursor.peek(), cursor.word("an option's name")
        if (key := name.text if name.quoted else name.text.lower()) in options:
            raise cursor.error(f"the option '{key}' is given twice", first)
        if arrow:
            cursor.expect("=>")
        if cursor.accept("{"):
            options[key] = self._dictionary()
        else:
            options[key] = Literal(True) if not arrow and cursor.key() in (",", ")") else self.formula()

    def ordered(self, expression: Expression) -> Order:
        cursor = self._cursor
        descending = not cursor.accept("asc") and cursor.accept("desc")
        placed = cursor.accept("nulls")
        return Order(expression, descending, placed and cursor.expect("first", "last") == "first", placed)

    def _signed(self) -> Expression:
        cursor, key = self._cursor, self._cursor.key()
        if key != "not" and (key not in ("-", "+") or cursor.at_number(1)):
            return self.operand()
        cursor.take()
        with self._nested():
            operand = self.formula(_NOT if key == "not" else _SIGN)
        return operand if key == "+" else Call("neg" if key == "-" else key, (operand,))

    def _infix(self, left: Expression, key: str, tier: int) -> Expression:
        cursor = self._cursor
        cursor.take()
        if key in ("and", "or"):
            operands = [left, self.formula(tier)]
            while cursor.accept(key):
                operands.append(self.formula(tier))
            return Call(key, tuple(operands))
        if key == "not":
            if cursor.key() not in ("between", "in", "like", "ilike"):
                raise cursor.expected("BETWEEN, IN or LIKE")
            return Call("not", (self._infix(left, cursor.key(), tier),))
        if key == "is":
            negated, test = cursor.accept("not"), cursor.expect("null", "true", "false", "distinct")
            if test == "distinct" and cursor.expect("from"):
                found = Call("is distinct", (left, self.formula(tier)))
            elif test == "null":
                found = Call("is null", (left,))
            else:
                found = Call("case", (left if test == "true" else Call("not", (left,)), Literal(True), Literal(False)))
            return Call("not", (found,)) if negated else found
        if key == "between":
            low = self.formula(tier)
            if not cursor.accept("and"):
                raise cursor.error("BETWEEN is written as: value BETWEEN low AND high")
            return Call("is between", (left, low, self.formula(tier)))
        if key == "in":
            if cursor.key() != "(" or self.at_query(1):
                return Call("is among", (left, self.operand()))
            cursor.take()
            if cursor.key() == ")":
                raise cursor.expected("a value")
            with self._nested():
                return Call("is in", (left, *cursor.items(self.formula, ")")))
        return Call(f"is {key}" if key.isalpha() else _SPELLINGS.get(key, key), (left, self.formula(tier)))

    def _primary(self) -> Expression:
        cursor, key = self._cursor, self._cursor.key()
        if cursor.at_number(int(key in ("-", "+"))):
            return Literal(cursor.number())
        if cursor.at(TokenType.STRING):
            return Literal(cursor.take().text)
        if key in _CONSTANTS:
            return Literal(_CONSTANTS[cursor.expect(key)])
        if key == "<":
            return schema_literal(cursor)
        if key == "interval" and (cursor.at(TokenType.STRING, 1) or cursor.at_number(1) or cursor.key(1) == "("):
            return self._interval()
        if key in CAST_TYPES and (cursor.at(TokenType.STRING, 1) or (key in ZONED and cursor.key(1) == "[")):
            type = read_type(cursor, CAST_TYPES)
            if not cursor.at(TokenType.STRING):
                raise cursor.expected("a value in quotes")
            return Cast(Literal(cursor.take().text), type)
        if key in ("(", "[", "case") or (cursor.at(TokenType.VAR) and cursor.key(1) == "("):
            with self._nested():
                inner = self._bracketed(key)
            self._height += 1
            return inner
        return cursor.parameter() or self._reference()

    def _bracketed(self, key: str) -> Expression:
        cursor = self._cursor
        if cursor.accept("["):
            return List(cursor.items(self.formula, "]"))
        if cursor.accept("case"):
            return self._case()
        if cursor.accept("("):
            inner = self.source()
        elif cursor.accept("cast", "(") or cursor.accept("try_cast", "("):
            operand = self.formula()
            cursor.expect("as")
            inner = Cast(operand, read_type(cursor, CAST_TYPES), key == "try_cast")
        elif cursor.accept("extract", "("):
            part = cursor.take().text if cursor.at(TokenType.STRING) else cursor.word("a part of a date").text
            cursor.expect("from")
            inner = Call("date_part", (Literal(part), self.formula()))
        elif key == "exists":
            cursor.take()
            return Call("is any", (self._bracketed("("),))
        else:
            return self._call(key)
        cursor.expect(")")
        return inner

    def _dictionary(self) -> Dictionary:
        cursor, entries = self._cursor, dict[str | int, Expression]()

        def entry() -> None:
            first, key = cursor.peek(), self._dictionary_key()
            if key in entries:
                raise cursor.error(f"the key '{key}' is given twice", first)
            cursor.expect(":")
            entries[key] = self.formula()

        with self._nested():
            cursor.items(entry, "}")
        return Dictionary(tuple(entries), tuple(entries.values()))

    def _dictionary_key(self) -> str | int:
        cursor = self._cursor
        if cursor.at_number(int(cursor.key() == "-")):
            return cursor.integer("a position")
        return cursor.take().text if cursor.at(TokenType.STRING) else cursor.word("a name").text

    def _call(self, name: str) -> Call:
        cursor = self._cursor
        cursor.name("an expression")
        cursor.expect("(")
        distinct, arguments, options = cursor.accept("distinct"), list[Expression](), dict[str, Expression]()
        cursor.items(lambda: self._argument(arguments, options), ")")
        call = Call(name, tuple(arguments), options, distinct)
        if cursor.accept("filter", "("):
            cursor.expect("where")
            call = replace(call, filter=self.formula())
            cursor.expect(")")
        return self._over(call) if cursor.accept("over") else call

    def _over(self, call: Call) -> Call:
        cursor = self._cursor
        cursor.expect("(")
        call = replace(call, partition=cursor.several(self.formula) if cursor.accept("partition", "by") else ())
        call = replace(call, frame=self._frame()) if cursor.accept("order", "by") else call
        cursor.expect(")")
        return call

    def _frame(self) -> Frame:
        cursor, order = self._cursor, self.ordered(self.formula())
        if not cursor.accept("rows"):
            return Frame(order)
        if not cursor.accept("between"):
            return Frame(order, self._frame_edge("preceding"))
        start = self._frame_edge("preceding")
        cursor.expect("and")
        return Frame(order, start, self._frame_edge("following"))

    def _frame_edge(self, open_side: str) -> int | None:
        cursor = self._cursor
        if cursor.accept("current", "row"):
            return 0
        if cursor.accept("unbounded", open_side):
            return None
        if not cursor.at_number():
            raise cursor.expected("a number of rows")
        rows = cursor.integer("a number of rows")
        return -rows if cursor.expect("preceding", "following") == "preceding" else rows

    def _argument(self, arguments: list[Expression], options: dict[str, Expression]) -> None:
        cursor, first = self._cursor, self._cursor.peek()
        if cursor.key(1) == "=>":
            self.option(options, arrow=True)
            return
        if self.at_query():
            raise cursor.error("a query needs parentheses of its own to be an argument")
        if options:
            raise cursor.error("a positional argument cannot follow a named one; write name => value", first)
        argument = Star() if cursor.accept("*") else self.formula()
        if cursor.accept("as"):
            argument = Aliased(argument, cursor.word("a name"))
        elif cursor.key() in ("asc", "desc"):
            argument = self.ordered(argument)
        elif cursor.key() == "order":
            raise cursor.error("ORDER BY is not supported among arguments")
        arguments.append(argument)

    def _interval(self) -> Expression:
        cursor = self._cursor
        cursor.take()
        if not cursor.at(TokenType.STRING):
            return Call("an interval", (self.operand(), Literal(cursor.word("a unit, such as DAY").text)))
        text = cursor.take().text.strip()
        amount, _, unit = text.partition(" ")
        if ":" in text or len(text.split()) > 2 or amount[-1:].isalpha():  # Such as '1 day 06:00:00' or '6h'.
            if re.search("mon|year", text, re.IGNORECASE):
                raise cursor.error("an INTERVAL that has months or years among other units runs only on DuckDB")
            return Cast(Literal(text), "interval")
        return Call("an interval", (Literal(amount), Literal(unit.strip() or cursor.word("a unit, such as DAY").text)))

    def _reference(self) -> Reference:
        cursor = self._cursor
        name, version = cursor.name("an expression"), None
        if cursor.accept("@"):
            version = cursor.parameter() or Literal(cursor.integer("the version"))
        return Reference(name, version, cursor.word("a name") if cursor.accept(".") else None)

    def _position(self) -> Expression | Range:
        cursor = self._cursor
        start = None if cursor.key() == ":" else self.formula()
        if start is not None and cursor.key() != ":":
            return start
        cursor.expect(":")
        stop = None if cursor.key() in (":", ",", "]") else self.formula()
        step = self.formula() if cursor.accept(":") and cursor.key() not in (",", "]") else None
        return Range(start, stop, step)

    def _case(self) -> Call:
        cursor = self._cursor
        subject = None if cursor.key() == "when" else self.formula()
        arguments: list[Expression] = []
        key = cursor.expect("when")
        while key == "when":
            condition = self.formula()
            cursor.expect("then")
            arguments += [condition, self.formula()]
            key = cursor.expect("when", "else", "end")
        arguments.append(self.formula() if key == "else" else Literal(None))
        if key == "else":
            cursor.expect("end")
        return Call("case", tuple(arguments)) if subject is None else Call("case of", (subject, *arguments))

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self._cursor.error(f"nesting passes the limit of {MAX_NESTING}", kind=LimitError)
        yield
        self._nesting -= 1

    def _check_height(self, steps: int) -> None:
        if self._height + steps > MAX_HEIGHT:
            raise self._cursor.error(f"the formula passes the limit of {MAX_HEIGHT} chained steps", kind=LimitError)
