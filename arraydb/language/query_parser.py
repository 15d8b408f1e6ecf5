"""Parsing SELECT and VALUES queries."""

from dataclasses import replace

from sqlglot.tokenizer_core import TokenType

from arraydb_storage import LimitError

from .expression_parser import Expressions
from .syntax import Aliased, Expression, Join, Name, Order, Reference, Select, Star, Unnamed, Values
from .token_cursor import MAX_NESTING, RESERVED, near_keyword

MAX_COLUMNS = 10_000
CLAUSES = ("from", "where", "group", "having", "order", "limit", "offset", "join", "using")
_UNSUPPORTED = frozenset({
    "union", "intersect", "except", "qualify", "window", "full", "outer", "semi", "anti", "asof", "positional",
    "lateral", "pivot", "unpivot", "tablesample", "fetch", "returning", "into",
})  # fmt: skip
_NOT_ALIASES = RESERVED | _UNSUPPORTED | {*CLAUSES, "on", "inner", "left", "right", "cross", "natural"}


class Queries(Expressions):
    def query(self) -> Expression:
        cursor = self._cursor
        found = Values(cursor.several(self._row)) if cursor.accept("values") else self._select()
        if cursor.key() in _UNSUPPORTED:
            raise cursor.error(f"{cursor.key().upper()} is not supported")
        return found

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
        first = cursor.expect("select", "from")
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
        order: tuple[Order, ...] = (
            cursor.several(lambda: self.ordered(self._key())) if cursor.accept("order", "by") else ()
        )
        offset, limit = self.after("offset"), None if cursor.accept("limit", "all") else self.after("limit")
        offset = offset or self.after("offset")
        return replace(
            select, source=source, where=where, group=group, having=having, order=order, limit=limit, offset=offset
        )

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
        return Aliased(expression, self._alias() or Name(Unnamed(text)))

    def _excluded(self) -> tuple[Name, Name | None]:
        first = self._cursor.word("a column's name")
        return (self._cursor.word("a column's name"), first) if self._cursor.accept(".") else (first, None)

    def _alias(self) -> Name | None:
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
            kind = cursor.expect(cursor.key()) if cursor.key() in ("inner", "left", "right") else None
            if kind in ("left", "right"):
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
        cursor, source = self._cursor, self.operand()
        idle = cursor.at(TokenType.SENTINEL, 1) and isinstance(source, Reference) and len(cursor.key()) > 3
        if idle and (hint := near_keyword(cursor.key(), CLAUSES)):
            raise cursor.error(f"'{cursor.peek().text[:40]}' would be an alias, which needs AS here{hint}")
        alias = self._alias()
        return Aliased(source, alias, self._columns()) if alias else source
