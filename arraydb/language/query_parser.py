"""Parsing queries.

The SQL that arrays can answer is read here, since this is several times as fast as sqlglot's parser and its errors
are more exact. Any other query becomes a `QueryText`, which the binder parses with sqlglot's DuckDB dialect.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sqlglot.tokenizer_core import TokenType

from arraydb_storage import LimitError, QueryError

from .expression_parser import Expressions
from .query_text import RESHAPES, SET_OPERATIONS, QueryWriter
from .syntax import (
    Aliased,
    Call,
    Describe,
    Expression,
    Join,
    Name,
    Order,
    QueryText,
    Reference,
    Select,
    Star,
    Unnamed,
    Values,
)
from .token_cursor import MAX_NESTING, RESERVED, TokenCursor, located, near_keyword

MAX_COLUMNS = 10_000
_MOST_NAMED_WINDOWS = 64
"""Each use of a window's name reads ahead, so a query with more uses is left to DuckDB."""
CLAUSES = ("from", "where", "group", "having", "order", "limit", "offset", "join", "using")
_ONLY_ON_DUCKDB = SET_OPERATIONS | RESHAPES | {
    "qualify", "window", "full", "outer", "semi", "anti", "asof", "positional", "lateral", "tablesample", "fetch",
    "returning", "into",
}  # fmt: skip
_NOT_ALIASES = RESERVED | _ONLY_ON_DUCKDB | {*CLAUSES, "on", "inner", "left", "right", "cross", "natural"}


class Queries(Expressions):
    def __init__(self, cursor: TokenCursor, *, for_arrays: bool = False) -> None:
        """With `for_arrays`, a query that only DuckDB can run is an error."""
        super().__init__(cursor)
        self._for_arrays, self._named_windows = for_arrays, 0

    def at_query(self, ahead: int = 0) -> bool:
        return super().at_query(ahead) or self._cursor.at_command("table", ahead)

    def source(self) -> Expression:
        cursor = self._cursor
        if cursor.at_command("describe") and cursor.accept("describe"):
            with self._nested():
                return Describe(self.source())
        if self.at_query():
            return self.query()
        after = cursor.key(cursor.after_brackets() - cursor.index) if cursor.key() == "(" else ""
        return self._or_as_text(self._refuse) if after in (*SET_OPERATIONS, "order", "limit") else self.formula()

    def query(self) -> Expression:
        return self._or_as_text(self._array_query)

    def _or_as_text(self, read: Callable[[], Expression]) -> Expression:
        """If `read` fails, the query may still be DuckDB's. Otherwise the error that comes later in it wins."""
        start, nesting, height = self._cursor.index, self._nesting, self._height
        try:
            return read()
        except QueryError as error:
            if error.is_final or self._for_arrays:
                raise
            own_error = error
        from ..runtime.duckdb.connection import DuckDbSyntaxError, check_syntax  # Arrays alone never need DuckDB.

        self._cursor.index, self._nesting, self._height, own_error.is_final = start, nesting, height, True
        try:
            check_syntax((query := self._text()).sql)
        except DuckDbSyntaxError as error:
            offset = query.origin(error.position) if error.position is not None else self._cursor.offset()
            if offset > (own_error.position or 0) and "did you mean" not in str(own_error):
                own_error = located(self._cursor.text, offset, str(error))  # type: ignore[assignment]
                own_error.is_final = True
            raise own_error from None
        except QueryError as error:
            raise max(own_error, error, key=lambda each: each.position or 0) from None
        return query

    def _text(self) -> QueryText:
        return QueryWriter(self._cursor, self._source_operand).read()

    def changed_rows(
        self,
        name: Name,
        values: Sequence[range],
        where: range | None,
        source: Expression,
        keys: Sequence[str],
        numbers: Sequence[int],
    ) -> QueryText:
        """See `Update.as_text`. Each range has the indexes of a formula's tokens."""
        own = Queries(self._cursor.moved_to(0))
        writer = QueryWriter(own._cursor, own._source_operand)
        return writer.changed_rows(source, name.text, keys, [values[each] for each in numbers], where)

    def _refuse(self) -> Expression:
        raise self._cursor.error("this query is not supported on arrays")

    def _array_query(self) -> Expression:
        cursor, start = self._cursor, self._cursor.index
        if cursor.accept("values"):
            found: Expression = Values(cursor.several(self._row))
        else:
            found = replace(self._select(), as_text=partial(_text_from, cursor.moved_to(start)))
        if not (cursor.ended or cursor.key() == ")" or cursor.at_keys("on", "conflict")):
            raise cursor.expected("the end of the query", () if cursor.key() in _ONLY_ON_DUCKDB else CLAUSES)
        return found

    def _source_operand(self) -> Expression:
        cursor = self._cursor
        if (start := cursor.index) not in cursor.operands:
            cursor.operands[start] = self.operand(), cursor.index
        operand, cursor.index = cursor.operands[start]
        return operand

    def _row(self) -> tuple[Expression, ...]:
        self._cursor.expect("(")
        row = self._cursor.several(self.formula)
        self._cursor.expect(")")
        return row

    def _select(self) -> Select:
        cursor = self._cursor
        if cursor.accept("with", "recursive"):
            raise cursor.error("WITH RECURSIVE is not supported")
        select = Select(named=cursor.several(self._named) if cursor.accept("with") else ())
        first = "from" if cursor.accept("table") else cursor.expect("select", "from")
        source = self._joins() if first == "from" else None
        if first == "select" or cursor.accept("select"):
            distinct = not cursor.accept("all") and cursor.accept("distinct")
            if distinct and cursor.key() == "on":
                raise cursor.error("DISTINCT ON is not supported")
            select = replace(select, items=cursor.several(self._item, MAX_COLUMNS, "columns"), distinct=distinct)
        if first == "select" and cursor.accept("from"):
            source = self._joins()
        where = self.after("where")
        group = cursor.several(self._key) if cursor.accept("group", "by") else ()
        having = self.after("having")
        if cursor.accept("window"):
            cursor.several(self._window_definition)
        select = replace(select, qualify=self.after("qualify"))
        order: tuple[Order, ...] = (
            cursor.several(lambda: self.ordered(self._key())) if cursor.accept("order", "by") else ()
        )
        offset, limit = self.after("offset"), None if cursor.accept("limit", "all") else self.after("limit")
        offset = offset or self.after("offset")
        return replace(
            select, source=source, where=where, group=group, having=having, order=order, limit=limit, offset=offset
        )

    def _over(self, call: Call) -> Call:
        """A window's name stands for the brackets that follow it in this query's WINDOW clause, further on."""
        cursor = self._cursor
        if not cursor.at(TokenType.VAR) or self._named_windows == _MOST_NAMED_WINDOWS:
            return super()._over(call)
        self._named_windows += 1
        name, resume, in_clause, depth = cursor.key(), cursor.index + 1, False, 0
        while not (cursor.ended or (not depth and cursor.key() in (*SET_OPERATIONS, "select"))):
            if not depth and in_clause and cursor.key(2) == "(" and cursor.accept(name, "as"):
                with self._nested():
                    call = super()._over(call)
                cursor.index = resume
                return call
            in_clause |= not depth and cursor.key() == "window"
            depth = max(0, depth + (cursor.key() == "(") - (cursor.key() == ")"))
            cursor.take()
        cursor.index = resume - 1
        return super()._over(call)

    def _window_definition(self) -> None:
        self._cursor.name("a window's name")
        self._cursor.expect("as")
        super()._over(Call("", ()))

    def _named(self) -> Aliased:
        cursor = self._cursor
        name, columns = cursor.name("a name for the query"), self._columns()
        cursor.expect("as")
        if cursor.key() != "(":
            raise cursor.expected("a query in parentheses")
        return Aliased(self.operand(), name, columns)

    def _columns(self) -> tuple[Name, ...]:
        return self._cursor.names("a column's name") if self._cursor.key() == "(" else ()

    def _item(self) -> Aliased | Star:
        cursor, first = self._cursor, self._cursor.peek()
        table = cursor.name("a name") if (cursor.key(1), cursor.key(2)) == (".", "*") else None
        if cursor.accept(".", "*") if table else cursor.accept("*"):
            if cursor.key() in ("replace", "rename"):
                raise cursor.error(f"* {cursor.key().upper()} is not supported")
            if not cursor.accept("exclude"):
                return Star(table)
            return Star(table, cursor.items(self._excluded, ")") if cursor.accept("(") else (self._excluded(),))
        expression = self.formula()
        text = cursor.text_from(first)
        return Aliased(expression, self.alias() or Name(Unnamed(text)))

    def _excluded(self) -> tuple[Name, Name | None]:
        first = self._cursor.word("a column's name")
        return (self._cursor.word("a column's name"), first) if self._cursor.accept(".") else (first, None)

    def alias(self) -> Name | None:
        cursor = self._cursor
        bare = cursor.at(TokenType.IDENTIFIER) or (cursor.at(TokenType.VAR) and cursor.key() not in _NOT_ALIASES)
        return cursor.word("an alias") if cursor.accept("as") or bare else None

    def _key(self) -> Expression:
        cursor = self._cursor
        if cursor.key() in ("rollup", "cube", "grouping") and cursor.key(1) in ("(", "sets"):
            raise cursor.error(f"{cursor.key().upper()} is not supported")
        return Star() if cursor.accept("all") else self.formula()

    def _joins(self) -> Expression:
        cursor, source = self._cursor, self._table()
        for _ in range(MAX_NESTING):
            if cursor.accept(",") or cursor.accept("cross", "join"):
                source = Join(source, self._table())
                continue
            natural = cursor.accept("natural")
            kind = (
                cursor.expect(cursor.key())
                if cursor.key() in ("inner", "left", "right", "full", "semi", "anti")
                else None
            )
            if kind in ("left", "right", "full"):
                cursor.accept("outer")
            if not (natural or kind or cursor.key() == "join"):
                return source
            cursor.expect("join")
            source = Join(source, self._table(), kind or "inner", natural=natural)
            if not natural and cursor.expect("on", "using") == "on":
                source = replace(source, on=self.formula())
            elif not natural:
                source = replace(source, using=cursor.names("a dimension's name"))
        raise cursor.error(f"a query passes the limit of {MAX_NESTING} joins", kind=LimitError)

    def _table(self) -> Expression:
        cursor, source = self._cursor, self._source_operand()
        idle = cursor.at(TokenType.SENTINEL, 1) and isinstance(source, Reference) and len(cursor.key()) > 3
        if idle and (hint := near_keyword(cursor.key(), CLAUSES)):
            error = cursor.error(f"'{cursor.peek().text[:40]}' would be an alias, which needs AS here{hint}")
            error.is_final = True
            raise error
        alias = self.alias()
        return Aliased(source, alias, self._columns()) if alias else source


def _text_from(cursor: TokenCursor) -> QueryText:
    return Queries(cursor.moved_to(cursor.index))._text()
