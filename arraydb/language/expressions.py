"""The token pass over expressions.

sqlglot misreads our operands (`x@3`, `x[::2]`, schemas, calls and names that are SQL keywords), so they are read here,
and it is left what lies between them. It thus never sees a bracket, and never recurses far.
"""

from sqlglot.tokenizer_core import TokenType

from arraydb_storage import LimitError

from .cursor import MAX_NESTING, Cursor
from .schema_literal import schema_literal
from .stock import Phrase, refuse_clause
from .syntax import Call, Expression, List, Literal, Range, Reference, Subscript

MAX_HEIGHT = 256
"""`a + b + c + ...` has no nesting but makes a tall tree, which every later stage walks by recursion."""

_CONSTANTS = {"true": True, "false": False, "null": None}
_PREFIXES = frozenset({"-", "+", "not"})
_INFIXES = frozenset(
    {"+", "-", "*", "/", "//", "%", "**", "^", "=", "==", "<>", "!=", "<", "<=", ">", ">=", "and", "or", "between"}
)
_UNSUPPORTED = frozenset({"is", "in", "like", "ilike", "over"})


class Expressions:
    """Reads expressions at a cursor."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._nesting = 0
        self._height = 0  # An upper bound for the tallest operand of the formula being read.

    def at_query(self) -> bool:
        return self._cursor.key() in ("select", "from")

    def source(self) -> Expression:
        """A query or a formula."""
        return self._query() if self.at_query() else self.formula()

    def formula(self) -> Expression:
        cursor, phrase = self._cursor, Phrase(self._cursor)
        nesting, outer, symbols = self._nesting, self._height, 0
        self._height = 0
        while True:
            while cursor.key() in _PREFIXES and (cursor.key() == "not" or not cursor.at_number(1)):
                self._nest()
                phrase.add(cursor.take())
                symbols += 1
            phrase.add_operand(self.operand())
            self._nesting = nesting
            self._check_height(symbols)
            if cursor.key() == "not" and cursor.key(1) == "between":
                phrase.add(cursor.take())
            if cursor.key() not in _INFIXES:
                break
            phrase.add(cursor.take())
            symbols += 1
        if cursor.key() in _UNSUPPORTED:
            raise cursor.error(f"{cursor.key().upper()} is not supported yet")
        self._height = max(outer, self._height + symbols + 1)
        return phrase.formula()

    def operand(self) -> Expression:
        """A formula with no symbol outside its brackets."""
        outer, self._height = self._height, 0
        operand = self._primary()
        while self._cursor.accept("["):
            if self._cursor.key() == "]":
                raise self._cursor.expected("a position or a range")
            self._nest()
            operand = Subscript(operand, self._cursor.items(self._position, "]"))
            self._nesting -= 1
            self._height += 1
            self._check_height(0)
        self._height = max(outer, self._height)
        return operand

    def option(self, options: dict[str, Expression], arrow: bool = False) -> None:
        """Add `key value` or a bare `key` to `options`, or with `arrow`, `key => value`."""
        cursor = self._cursor
        first, key = cursor.peek(), cursor.word("an option's name").text.lower()
        if key in options:
            raise cursor.error(f"the option '{key}' is given twice", first)
        if arrow:
            cursor.expect("=>")
        options[key] = Literal(True) if not arrow and cursor.key() in (",", ")") else self.formula()

    def _query(self) -> Expression:
        cursor, phrase = self._cursor, Phrase(self._cursor)
        if cursor.key() == "select":
            phrase.add(cursor.take())
            if cursor.key() == "distinct":
                raise refuse_clause(cursor)
            if cursor.ended or cursor.key() == "from":
                raise cursor.expected("'*'")
            if cursor.key() != "*" or cursor.key(1) in (",", "exclude", "replace"):
                raise cursor.error("a projection other than SELECT * is not supported yet")
            phrase.add(cursor.take())
            if cursor.key() != "from":
                raise cursor.expected("FROM", ["from"])
        phrase.add(cursor.take())
        phrase.add_operand(self.operand())
        if not (cursor.ended or cursor.key() == ")"):
            raise refuse_clause(cursor)
        return phrase.source()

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
        if key in ("(", "[", "case") or (cursor.at(TokenType.VAR) and cursor.key(1) == "("):
            self._nest()
            nested = self._nested(key)
            self._nesting -= 1
            return nested
        return cursor.parameter() or self._reference()

    def _nested(self, key: str) -> Expression:
        cursor = self._cursor
        if cursor.accept("["):
            return List(cursor.items(self.formula, "]"))
        if cursor.accept("case"):
            return self._case()
        if cursor.accept("("):
            inner = self.source()
            cursor.expect(")")
            return inner
        cursor.name("an expression")
        cursor.expect("(")
        arguments: list[Expression] = []
        options: dict[str, Expression] = {}
        cursor.items(lambda: self._argument(arguments, options), ")")
        return Call(key, tuple(arguments), options)

    def _argument(self, arguments: list[Expression], options: dict[str, Expression]) -> None:
        cursor, first = self._cursor, self._cursor.peek()
        if cursor.key(1) == "=>":
            self.option(options, arrow=True)
        elif self.at_query():
            raise cursor.error("a query needs parentheses of its own to be an argument")
        else:
            arguments.append(self.formula())
            if options:
                raise cursor.error("a positional argument cannot follow a named one; write name => value", first)

    def _reference(self) -> Reference:
        cursor = self._cursor
        name, version = cursor.name("an expression"), None
        if cursor.accept("@"):
            version = cursor.parameter() or Literal(cursor.integer("the version"))
        return Reference(name, version, cursor.word("a part's name") if cursor.accept(".") else None)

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
            arguments += [condition if subject is None else Call("=", (subject, condition)), self.formula()]
            key = cursor.expect("when", "else", "end")
        arguments.append(self.formula() if key == "else" else Literal(None))
        if key == "else":
            cursor.expect("end")
        return Call("case", tuple(arguments))

    def _nest(self) -> None:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self._cursor.error(f"nesting passes the limit of {MAX_NESTING}", kind=LimitError)

    def _check_height(self, symbols: int) -> None:
        if self._height + symbols > MAX_HEIGHT:
            raise self._cursor.error(f"the formula passes the limit of {MAX_HEIGHT} chained steps", kind=LimitError)
