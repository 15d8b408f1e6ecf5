"""Statements."""

from collections.abc import Callable

from sqlglot.tokenizer_core import TokenType

from arraydb_storage import LimitError

from . import syntax
from .cursor import Cursor
from .expressions import Expressions
from .schema_literal import schema_literal
from .tokens import statements


def parse(text: str) -> list[syntax.Statement]:
    """The statements of a text. A failure names its line and column.

    >>> parse("SET threads = 4;  -- of eight")
    [Set(name='threads', value=Literal(value=4))]
    """
    parsed = []
    for cursor in statements(text):
        try:
            parsed.append(_Parser(cursor).statement())
        except RecursionError:  # The limits leave room, unless the caller's own stack is already deep.
            raise cursor.error("the statement is nested too deeply", kind=LimitError) from None
        if not cursor.ended:
            raise cursor.expected("the end of the statement")
    return parsed


class _Parser:
    """One method per statement, called once its first word is read."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._read = cursor, Expressions(cursor)

    def statement(self) -> syntax.Statement:
        cursor = self._cursor
        if cursor.key() in _HEADS:
            return _HEADS[cursor.take().text.lower()](self)
        if self._read.at_query():
            return syntax.Query(self._read.source())
        if cursor.key() == "(" or (cursor.at(TokenType.VAR) and cursor.key(1) == "("):
            return syntax.Query(self._read.operand())
        if cursor.key() == "with":
            raise cursor.error("WITH is not supported yet")
        raise cursor.expected("a statement", ["select", "from", *_HEADS])

    def create(self) -> syntax.Create:
        cursor = self._cursor
        if replace := cursor.accept("or"):
            cursor.expect("replace")
        kind, first = cursor.expect("array", "model"), cursor.peek()
        if if_not_exists := cursor.accept("if", "not"):
            cursor.expect("exists")
            if replace:
                raise cursor.error("OR REPLACE and IF NOT EXISTS contradict each other", first)
        name = cursor.name(f"the {kind}'s name")
        if kind == "array" and cursor.key() == "<":
            return syntax.Create(kind, name, schema_literal(cursor), {}, replace, if_not_exists)
        options = self._options() if kind == "array" else {}
        if not cursor.accept("as"):
            raise cursor.expected("AS or a schema" if kind == "array" and not options else "AS", ["as"])
        return syntax.Create(kind, name, self._read.source(), options, replace, if_not_exists)

    def copy(self) -> syntax.CopyFrom | syntax.CopyTo:
        first, source = self._cursor.peek(), self._read.formula()
        if self._cursor.expect("from", "to") == "to":
            return syntax.CopyTo(source, self._path(), self._options())
        if not isinstance(source, syntax.Reference) or source.version or source.part:
            raise self._cursor.error("COPY ... FROM needs the plain name of an array to fill", first)
        return syntax.CopyFrom(source.name, self._path(), self._options())

    def drop(self) -> syntax.Drop:
        kind = self._cursor.expect("array", "model")
        if if_exists := self._cursor.key() == "if" and not self._cursor.at(TokenType.SENTINEL, 1):
            self._cursor.take()
            self._cursor.expect("exists")
        return syntax.Drop(kind, self._cursor.name(f"the {kind}'s name"), if_exists)

    def set(self) -> syntax.Set:
        name = self._cursor.word("a setting's name").text.lower()
        self._cursor.expect("=", "to")
        return syntax.Set(name, self._read.formula())

    def show(self) -> syntax.Show:
        subject = self._cursor.expect("arrays", "models", "settings", "versions")
        if subject != "versions":
            return syntax.Show(subject)
        self._cursor.expect("of")
        return syntax.Show(subject, self._cursor.name("an array's name"))

    def describe(self) -> syntax.Describe:
        return syntax.Describe(self._read.source())

    def vacuum(self) -> syntax.Vacuum:
        if not self._cursor.ended:
            raise self._cursor.error("VACUUM takes no arguments yet")
        return syntax.Vacuum()

    def explain(self) -> syntax.Explain:
        cursor = self._cursor
        analyze = cursor.accept("analyze")
        if not analyze and cursor.key().startswith("ana") and cursor.key(1) != "(":
            raise cursor.expected("ANALYZE or a statement", ["analyze"])
        first = cursor.peek()
        statement = None if cursor.key() == "explain" else self.statement()
        if not isinstance(statement, syntax.Query | syntax.Create | syntax.CopyFrom | syntax.CopyTo):
            raise cursor.error(f"EXPLAIN takes a query, CREATE or COPY, not {first.text.upper()}", first)
        return syntax.Explain(statement, analyze)

    def _path(self) -> syntax.Expression:
        if self._cursor.at(TokenType.STRING):
            return syntax.Literal(self._cursor.take().text)
        if parameter := self._cursor.parameter():
            return parameter
        raise self._cursor.expected("a path in single quotes or a parameter")

    def _options(self) -> syntax.Options:
        options: dict[str, syntax.Expression] = {}
        if self._cursor.accept("("):
            self._cursor.items(lambda: self._read.option(options), ")")
        return options


_HEADS: dict[str, Callable[[_Parser], syntax.Statement]] = {
    "copy": _Parser.copy,
    "create": _Parser.create,
    "describe": _Parser.describe,
    "drop": _Parser.drop,
    "explain": _Parser.explain,
    "set": _Parser.set,
    "show": _Parser.show,
    "vacuum": _Parser.vacuum,
}
