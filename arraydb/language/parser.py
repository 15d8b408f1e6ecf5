"""Parsing whole statements, such as CREATE, COPY and ALTER. `parse` is the entry point of the language."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from sqlglot.tokenizer_core import TokenType

from arraydb_storage import LimitError, QueryError

from . import syntax
from .query_parser import CLAUSES, Queries
from .schema_parser import CAST_TYPES, read_type, schema_literal
from .token_cursor import TokenCursor, located
from .tokens import statements


def parse(text: str) -> list[syntax.Statement]:
    """Return the statements of a text. An error names its line and column.

    >>> parse("SET threads = 4;  -- of eight")
    [Set(name='threads', value=Literal(value=4))]
    """
    return list((_parse if len(text) > _REMEMBERED_LENGTH else _remembered)(text))


def parse_array_query(text: str) -> syntax.Expression:
    """Parse a query or a formula that the binder has generated. One that only DuckDB can run is an error."""
    (cursor,) = statements(text, lambda beginning: None)
    found = Queries(cursor, for_arrays=True).source()
    if not cursor.ended:
        raise cursor.expected("the end")
    return found


def _parse(text: str) -> list[syntax.Statement]:
    return list(map(_whole, statements(text, _check_limits)))


def _whole(cursor: TokenCursor) -> syntax.Statement:
    try:
        statement = _Parser(cursor).statement()
    except RecursionError:  # The limits leave room, unless the caller's own stack is already deep.
        raise cursor.error("the statement is nested too deeply", kind=LimitError) from None
    if not cursor.ended:
        raise cursor.expected("the end of the statement", CLAUSES)
    return statement


def _check_limits(beginning: TokenCursor) -> None:
    with suppress(QueryError):  # It may be wrong only for being cut short.
        _whole(beginning)


_remembered = lru_cache(256)(_parse)
_REMEMBERED_LENGTH = 2000


class _Parser:
    """One method per statement, called once its first word is read."""

    def __init__(self, cursor: TokenCursor) -> None:
        self._cursor, self._read = cursor, Queries(cursor)

    def statement(self) -> syntax.Statement:
        cursor = self._cursor
        if cursor.key() in _HEADS and not (cursor.key() in _ALSO_OPERATORS and cursor.key(1) == "("):
            return _HEADS[cursor.take().text.lower()](self)
        if self._read.at_query() or cursor.key() == "(":
            return syntax.Query(*self._with_text(self._read.source))
        if cursor.at(TokenType.VAR) and cursor.key(1) == "(":
            return syntax.Query(*self._with_text(self._read.operand))
        if cursor.key() in _UNSUPPORTED:
            raise cursor.error(f"{cursor.key().upper()} is not supported")
        raise cursor.expected("a statement", ["select", "from", *_HEADS])

    def create(self) -> syntax.Create | syntax.CreateTable | syntax.CreateView:
        cursor = self._cursor
        if replace := cursor.accept("or"):
            cursor.expect("replace")
        kind, first = cursor.expect("array", "model", "table", "view"), cursor.peek()
        if if_not_exists := cursor.accept("if", "not"):
            cursor.expect("exists")
            if replace:
                raise cursor.error("OR REPLACE and IF NOT EXISTS contradict each other", first)
        name = cursor.name(f"the {kind}'s name")
        if kind == "view":
            return syntax.CreateView(name, self._view_query(), replace, if_not_exists)
        if kind == "table" and cursor.accept("("):
            return syntax.CreateTable(name, None, cursor.items(self._column, ")"), replace, if_not_exists)
        if kind == "table" and cursor.expect("as"):
            return syntax.CreateTable(name, self._read.source(), (), replace, if_not_exists)
        if kind == "array" and cursor.key() == "<":
            return syntax.Create(kind, name, schema_literal(cursor), {}, replace, if_not_exists)
        options = self._options() if kind == "array" else {}
        if not cursor.accept("as"):
            raise cursor.expected("AS or a schema" if kind == "array" and not options else "AS", ["as"])
        source, text = self._with_text(self._read.source)
        return syntax.Create(kind, name, source, options, replace, if_not_exists, text)

    def refresh(self) -> syntax.Refresh:
        self._cursor.expect("model")
        return syntax.Refresh(self._cursor.name("the model's name"))

    def _with_text(self, read: Callable[[], syntax.Expression]) -> tuple[syntax.Expression, str]:
        """Read a source, and return it with the text of a query that means the same."""
        start, source = self._cursor.offset(), read()
        text = self._cursor.text[start : self._cursor.offset()].strip()
        return source, text if isinstance(source, syntax.Select | syntax.Values | syntax.QueryText) else f"FROM {text}"

    def _column(self) -> tuple[str, str]:
        cursor = self._cursor
        if cursor.key() in _CONSTRAINTS and cursor.key(1) not in CAST_TYPES:
            raise cursor.error(_NO_CONSTRAINTS)
        name, type = cursor.word("a column's name").text, read_type(cursor, CAST_TYPES)
        if type == "text" and cursor.accept("("):  # As in DuckDB, the length has no effect.
            cursor.integer("the length")
            cursor.expect(")")
        cursor.accept("null")
        if cursor.key() in _CONSTRAINTS:
            raise cursor.error(_NO_CONSTRAINTS)
        return name, type

    def _view_query(self) -> str:
        cursor = self._cursor
        columns = cursor.names("a column's name") if cursor.key() == "(" else ()
        cursor.expect("as")
        start = cursor.offset()
        source, text = self._with_text(self._read.source)
        nodes: list[object] = [source]
        for node in nodes:
            nodes += syntax.children(node)
            if isinstance(node, syntax.Parameter):
                raise located(cursor.text, start, "the query of a view cannot have parameters")
        names = ", ".join('"{}"'.format(each.text.replace('"', '""')) for each in columns)
        return f"FROM ({text}) AS query ({names})" if columns else text

    def copy(self) -> syntax.CopyFrom | syntax.CopyTo:
        first, source = self._cursor.peek(), self._read.formula()
        if self._cursor.expect("from", "to") == "to":
            return syntax.CopyTo(source, self._path(), self._options())
        if not isinstance(source, syntax.Reference) or source.version or source.part:
            raise self._cursor.error("COPY ... FROM needs the plain name of an array to fill", first)
        return syntax.CopyFrom(source.name, self._path(), self._options())

    def insert(self) -> syntax.Insert:
        cursor = self._cursor
        ignores = not cursor.accept("or", "replace") and cursor.accept("or", "ignore")
        cursor.expect("into")
        name = cursor.name("an array's name")
        listed = cursor.key() == "(" and not self._read.at_query(1)
        columns = cursor.names("a column's name") if listed else ()
        source = self._read.source()
        return syntax.Insert(name, source, columns, syntax.OnConflict((), ()) if ignores else self._on_conflict())

    def _on_conflict(self) -> syntax.OnConflict | None:
        cursor = self._cursor
        if not cursor.accept("on", "conflict"):
            return None
        keys = cursor.names("a dimension's name") if cursor.key() == "(" else ()
        cursor.expect("do")
        if cursor.expect("nothing", "update") == "nothing":
            return syntax.OnConflict(keys, ())
        return syntax.OnConflict(keys, self._assignments(), self._read.after("where"))

    def update(self) -> syntax.Update:
        name, spans = self._cursor.name("an array's name"), list[range]()
        alias = (
            None if self._cursor.key() == "set" or "set" not in map(self._cursor.key, (1, 2)) else self._read.alias()
        )
        assignments = self._assignments(spans.append)
        if self._cursor.key() == "from":
            raise self._cursor.error("UPDATE ... FROM is not supported; use a correlated subquery, or INSERT a join")
        return self._with_condition(syntax.Update(name, assignments, alias=alias), spans)

    def _with_condition(self, update: syntax.Update, spans: list[range]) -> syntax.Update:
        start, where = self._cursor.index + 1, self._read.after("where")
        condition = range(start, self._cursor.index) if where else None
        as_text = partial(self._read.changed_rows, update.alias or update.name, spans, condition)
        return dataclasses.replace(update, where=where, as_text=as_text)

    def _assignments(self, note_tokens: Callable[[range], None] = lambda span: None) -> tuple[syntax.Aliased, ...]:
        cursor = self._cursor
        cursor.expect("set")

        def assignment() -> syntax.Aliased:
            attribute = cursor.word("an attribute's name")
            cursor.expect("=")
            start, value = cursor.index, self._read.formula()
            note_tokens(range(start, cursor.index))
            return syntax.Aliased(value, attribute)

        return cursor.several(assignment)

    def delete(self) -> syntax.Update:
        self._cursor.expect("from")
        name = self._cursor.name("an array's name")
        # A mistyped WHERE must not pass for an alias, so an alias needs a condition after it.
        alias = self._read.alias() if self._cursor.key() == "as" or self._cursor.key(1) == "where" else None
        return self._with_condition(syntax.Update(name, (), alias=alias), [])

    def rename(self) -> syntax.Rename:
        cursor = self._cursor
        if cursor.key(1) != "to":
            cursor.expect("array", "model", "table", "view")
        name = cursor.name("a name")
        cursor.expect("to")
        return syntax.Rename(name, cursor.name("the new name"))

    def alter(self) -> syntax.Rename | syntax.SetLabels | syntax.SetMetadata | syntax.Restore:
        cursor = self._cursor
        name = cursor.name(f"the {cursor.expect('array', 'model', 'table')}'s name")
        action = cursor.expect("rename", "set", "drop", "restore")
        if action == "restore":
            cursor.expect("version")
            return syntax.Restore(name, self._read.formula())
        if action == "rename":
            if cursor.accept("to"):
                return syntax.Rename(name, cursor.name("the new name"))
            if cursor.key(1) != "to":
                cursor.expect("column", "dimension", "attribute")
            column = cursor.word("a column's name")
            cursor.expect("to")
            return syntax.Rename(name, cursor.word("the new name"), column)
        if cursor.expect("labels", *["metadata"] * (action == "set")) == "metadata":
            return syntax.SetMetadata(name, self._options(needed=True))
        labels = None if cursor.key() == "of" else cursor.word("OF, or a name for the labels")
        cursor.expect("of")
        dimension = cursor.word("a dimension's name")
        if action != "set":
            return syntax.SetLabels(name, dimension, labels, None)
        keyed = cursor.expect("=", "to", "from") == "from"
        return syntax.SetLabels(name, dimension, labels, self._read.formula(), keyed)

    def drop(self) -> syntax.Drop:
        kind = self._cursor.expect("array", "model", "table", "view")
        if if_exists := self._cursor.key() == "if" and not self._cursor.at(TokenType.SENTINEL, 1):
            self._cursor.take()
            self._cursor.expect("exists")
        return syntax.Drop(kind, self._cursor.name(f"the {kind}'s name"), if_exists)

    def set(self) -> syntax.Set:
        name = self._cursor.word("a setting's name").text.lower()
        self._cursor.expect("=", "to")
        return syntax.Set(name, self._read.formula())

    def show(self) -> syntax.Show:
        subject = self._cursor.expect("arrays", "models", "settings", "versions", "metadata", "tables", "views")
        if subject not in ("versions", "metadata"):
            return syntax.Show(subject)
        self._cursor.expect("of")
        return syntax.Show(subject, self._cursor.name("an array's name"))

    def describe(self) -> syntax.Describe:
        return syntax.Describe(self._read.source())

    def vacuum(self) -> syntax.Vacuum:
        cursor = self._cursor
        unnamed = cursor.ended or (cursor.key() == "keep" and (cursor.at_number(1) or cursor.key(1) in ("?", "$")))
        return syntax.Vacuum(None if unnamed else cursor.name("an array's name"), self._read.after("keep"))

    def transaction(self) -> syntax.TransactionControl:
        action = _TRANSACTION_WORDS[self._cursor.key(-1)]
        self._cursor.accept("transaction")
        return syntax.TransactionControl(action)

    def explain(self) -> syntax.Explain:
        cursor = self._cursor
        analyze = cursor.accept("analyze")
        if not analyze and cursor.key().startswith("ana") and cursor.key(1) != "(":
            raise cursor.expected("ANALYZE or a statement", ["analyze"])
        first = cursor.peek()
        statement = None if cursor.key() == "explain" else self.statement()
        if not isinstance(statement, syntax.Planned):
            raise cursor.error(f"EXPLAIN takes a query or a write, not {first.text.upper()}", first)
        return syntax.Explain(statement, analyze)

    def _path(self) -> syntax.Expression:
        if self._cursor.at(TokenType.STRING):
            return syntax.Literal(self._cursor.take().text)
        if parameter := self._cursor.parameter():
            return parameter
        raise self._cursor.expected("a path in single quotes or a parameter")

    def _options(self, needed: bool = False) -> syntax.Options:
        options: dict[str, syntax.Expression] = {}
        if self._cursor.expect("(") if needed else self._cursor.accept("("):
            self._cursor.items(lambda: self._read.option(options), ")")
        return options


_TRANSACTION_WORDS = {
    "begin": "begin",
    "start": "begin",
    "commit": "commit",
    "rollback": "rollback",
    "abort": "rollback",
}
_CONSTRAINTS = frozenset(
    {"not", "default", "primary", "primary key", "unique", "check", "foreign", "foreign key", "references"}
)
_NO_CONSTRAINTS = "a table has no constraints or defaults; for unique keys, make them the dimensions of an array"
_ALSO_OPERATORS = frozenset({"insert", "rename", "show"})
_UNSUPPORTED = frozenset({"merge", "truncate", "pragma", "attach"})
_HEADS: dict[str, Callable[[_Parser], syntax.Statement]] = {
    **dict.fromkeys(_TRANSACTION_WORDS, _Parser.transaction),
    "alter": _Parser.alter,
    "delete": _Parser.delete,
    "insert": _Parser.insert,
    "rename": _Parser.rename,
    "update": _Parser.update,
    "copy": _Parser.copy,
    "create": _Parser.create,
    "describe": _Parser.describe,
    "drop": _Parser.drop,
    "explain": _Parser.explain,
    "refresh": _Parser.refresh,
    "set": _Parser.set,
    "show": _Parser.show,
    "vacuum": _Parser.vacuum,
}
