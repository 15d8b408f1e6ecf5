"""The token pass that turns a query into DuckDB's SQL, by putting placeholders where it has our own syntax.

Whatever stands for a table and is not a plain name or a subquery becomes a quoted name: an operator call, a version, a
slice, a model's part, a path or a parameter. Only brackets and a few keywords are needed to find those places.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sqlglot.tokenizer_core import TokenType

from .schema_parser import CAST_TYPES, ZONED, read_type
from .syntax import Expression, Parameter, QueryText, Reference, Subscript
from .token_cursor import TokenCursor

TABLE_FUNCTIONS = frozenset({"generate_series", "json_each", "json_tree", "range", "repeat", "unnest"})
"""DuckDB's table functions that a query may call. They read nothing but their arguments."""
MAIN_SCHEMA = "main"
SET_OPERATIONS = frozenset({"union", "intersect", "except"})
RESHAPES = frozenset({"pivot", "unpivot", "pivot_wider", "pivot_longer"})
_QUERY_HEADS = RESHAPES | {"select", "from", "with", "values", "summarize"}
_CLAUSES = SET_OPERATIONS | {
    "select",
    "where",
    "group",
    "having",
    "qualify",
    "window",
    "order",
    "limit",
    "offset",
    "fetch",
}
_SPELLINGS = {"int8": "TINYINT", "float32": "REAL", "float64": "DOUBLE"}
"""The types that DuckDB spells otherwise. Its own INT8 has eight bytes."""
OWN_TYPE = "own_type_"
"""Begins the placeholder of a type that DuckDB lacks. The rest is the type's name in hexadecimal."""
_APOSTROPHE = "'"
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")


def source_name(number: int) -> str:
    return f"source {number}"


def parameter_name(number: int) -> str:
    return f"parameter{number}"


def _quoted(text: str, quote: str = '"') -> str:
    return quote + text.replace(quote, 2 * quote) + quote


@dataclass
class _Level:
    """What is being read inside one pair of brackets."""

    is_query: bool
    in_from: bool = False
    wraps_reshape: bool = False
    items: list[str] | None = None
    """The texts of the SELECT list so far."""
    item_start: int = 0


@dataclass
class QueryWriter:
    """Reads a query up to its closing bracket or the statement's end. `operand` reads one of our own operands."""

    cursor: TokenCursor
    operand: Callable[[], Expression]
    _pieces: list[str] = field(default_factory=list)
    _origins: list[int] = field(default_factory=list)
    _sources: list[Expression] = field(default_factory=list)
    _parameters: list[Parameter] = field(default_factory=list)
    _lists: list[list[str]] = field(default_factory=list)

    def read(self) -> QueryText:
        self._read(_Level(True))
        return self._finished()

    def changed_rows(
        self, source: Expression, name: str, keys: Sequence[str], values: Sequence[range], where: range | None
    ) -> QueryText:
        """The query for some keys and the values of an UPDATE. Each range has the indexes of a formula's tokens."""
        self._sources.append(source)
        self._add(f'FROM "{source_name(0)}" AS {_quoted(name)} SELECT {", ".join(map(_quoted, keys))}')
        for prefix, tokens in [(", ", each) for each in values] + ([(" WHERE ", where)] if where else []):
            self._add(prefix)
            self.cursor.index = tokens.start
            self._read(_Level(False), tokens.stop)
        return self._finished()

    def _finished(self) -> QueryText:
        pieces, lists = tuple(zip(self._pieces, self._origins, strict=True)), tuple(map(tuple, self._lists))
        return QueryText(pieces, tuple(self._sources), tuple(self._parameters), lists, self.cursor.text)

    def _read(self, outermost: _Level, stop: int | None = None) -> None:
        cursor, levels, wants_table = self.cursor, [outermost], False
        while not (
            cursor.ended
            or cursor.index == stop
            or (len(levels) == 1 and (cursor.key() in _CLOSING or cursor.at_keys("on", "conflict")))
        ):
            level, key = levels[-1], cursor.key()
            if wants_table and self._table():
                wants_table = False
            elif key in _OPENING:
                self._copy()
                at_query = cursor.key() in _QUERY_HEADS or cursor.at_command("table")
                is_query, wants_table = key == "(" and (at_query or cursor.key() == "("), wants_table and not at_query
                levels.append(_Level(is_query or wants_table, in_from=wants_table))
            elif key in _CLOSING:
                self._end_clause(levels.pop(), is_last=True)
                self._copy()
            elif level.is_query and level.items is None and not level.in_from and cursor.at_command("table"):
                self._add(" FROM ")
                cursor.take()
                level.in_from = wants_table = True
            elif level.is_query and cursor.key(-1) not in (".", "as") and self._is_structure(level, key):
                wants_table = self._structure(level, key)
            else:
                wants_table = wants_table and key == "lateral"
                self._word()
        self._end_clause(levels[0], is_last=True)

    def _is_structure(self, level: _Level, key: str) -> bool:
        cursor = self.cursor
        if key == "from":
            return not (cursor.key(-1) == "distinct" and cursor.key(-2) in ("is", "not"))
        if key in RESHAPES or key == "summarize":
            return not level.in_from and level.items is None
        if key in ("group", "order"):
            return cursor.key(1) == "by"
        return key in _CLAUSES or key in ("join", ",")

    def _structure(self, level: _Level, key: str) -> bool:
        """Copy a keyword or a comma of a query. Return whether a table comes next."""
        cursor = self.cursor
        if key == ",":
            self._end_item(level)
            self._copy()
            level.item_start = cursor.index
            return level.in_from
        self._end_clause(level, is_last=key in ("order", "limit", "offset"))
        if key in RESHAPES:  # sqlglot takes ORDER BY and LIMIT only after a PIVOT in brackets.
            self._add(" SELECT * FROM (")
            level.wraps_reshape = True
        self._copy()
        level.in_from = key in ("from", "join")
        if key == "select":
            self._add(f" /* {len(self._lists)} */ ")
            self._lists.append([])
            items = self._lists[-1]
            if cursor.key() in ("distinct", "all"):
                self._copy()
            level.items, level.item_start = items, cursor.after_brackets(1) if cursor.key() == "on" else cursor.index
        if key == "summarize" and cursor.key() not in (*_QUERY_HEADS, "("):
            self._add(" FROM ")
            level.in_from = True
        return level.in_from or key in RESHAPES

    def _end_item(self, level: _Level) -> None:
        if level.items is not None and level.item_start < self.cursor.index:
            level.items.append(self.cursor.text_from(self.cursor.peek(level.item_start - self.cursor.index)))

    def _end_clause(self, level: _Level, is_last: bool) -> None:
        self._end_item(level)
        level.items = None
        if is_last and level.wraps_reshape:
            self._add(")")
            level.wraps_reshape = False

    def _table(self) -> bool:
        """Replace our own operand by a placeholder, if one comes next. Return whether the table has been read."""
        cursor, key = self.cursor, self.cursor.key()
        is_sql = key == "(" and not cursor.at_command("describe", 1)
        if key == "lateral" or (is_sql and cursor.key(cursor.after_brackets() - cursor.index) != "["):
            return False
        is_name = cursor.at(TokenType.VAR) or cursor.at(TokenType.IDENTIFIER)
        if (is_name and cursor.key(1) not in ("(", "[", "@", ".")) or (
            key in (*TABLE_FUNCTIONS, "values") and cursor.key(1) == "("
        ):
            self._copy()
        else:
            origin = cursor.offset()
            self._sources.append(self.operand())
            self._add(f' "{source_name(len(self._sources) - 1)}" ', origin)
        return True

    def _word(self) -> None:
        cursor, key, origin = self.cursor, self.cursor.key(), self.cursor.offset()
        is_cast = cursor.key(-1) == cursor.key(-2) == ":" or (cursor.key(-1) == "as" and cursor.key(1) in (")", "["))
        is_literal = cursor.at(TokenType.STRING, 1) or (key in ZONED and cursor.key(1) == "[")
        if key in CAST_TYPES and (key in _SPELLINGS or "_" in key or key in ZONED) and (is_cast or is_literal):
            type = read_type(cursor, CAST_TYPES)
            spelled = _SPELLINGS.get(type) or OWN_TYPE + type.encode().hex()
            self._add(f" {spelled} " if is_cast else f" CAST({self._taken()} AS {spelled}) ", origin)
        elif key == "?" or (key == "$" and cursor.is_parameter()):
            parameter = cursor.parameter()
            assert parameter is not None
            self._parameters.append(parameter)
            self._add(f" ${parameter_name(len(self._parameters) - 1)} ", origin)
        else:
            self._copy()

    def _copy(self) -> None:
        """Copy a token. Tokens that touch stay together, since DuckDB's operators may have several characters."""
        cursor = self.cursor
        if cursor.index and cursor.peek().start > cursor.peek(-1).end + 1:
            self._add(" ")
        origin = cursor.offset()
        self._add(self._taken(), origin)

    def _taken(self) -> str:
        """The next token as it was typed, except that a string in dollar quotes gets plain ones."""
        is_string, token = self.cursor.at(TokenType.STRING), self.cursor.take()
        typed = self.cursor.typed(token)
        return f" {_quoted(token.text, _APOSTROPHE)} " if is_string and typed[0] == "$" else typed

    def _add(self, text: str, origin: int | None = None) -> None:
        self._pieces.append(text)
        self._origins.append(self.cursor.offset() if origin is None else origin)


def default_alias(source: Expression) -> str | None:
    """The name by which a query refers to a source that has no alias."""
    while isinstance(source, Subscript):
        source = source.source
    return (source.part or source.name).text if isinstance(source, Reference) else None
