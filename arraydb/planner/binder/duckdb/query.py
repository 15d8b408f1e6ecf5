"""Binding a query for DuckDB. The largest subqueries that stay arrays run on our side, and stream their rows to it."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from sqlglot import exp

from arraydb_operators.expressions.nodes import Expression
from arraydb_storage import QueryError
from arraydb_storage.schema.types import Type

from ....language import syntax
from ....language.parser import parse_array_query
from ....language.query_text import OWN_TYPE, default_alias, parameter_name, source_name
from ....runtime.duckdb.connection import check_syntax, planning
from ....runtime.duckdb.exchange import result_column, session_zone
from ....runtime.duckdb.running import Stream, stream_schema
from ....schemas import Names
from ...logical.duckdb import DuckDbQuery
from ...logical.plans import Relation, Step, TablePlan
from ...logical.rows import NumberRows
from ..binder_protocol import BinderProtocol
from ..clock import CLOCK_FUNCTIONS, CLOCK_WORDS
from ..operands import as_step
from ..sql.formulas import Formulas
from ..sql.scope import Scope
from . import guard, ordering
from .literals import literal
from .meanings import with_our_meanings
from .opaque_times import adapt_opaque_times, explain_opaque_time
from .pivots import list_pivot_values
from .streams import Source, names_in, push_down, with_pivot_keys
from .tree import parse, quoted, sql_of

_ROW_NUMBER = "number of the row"


def bind_for_duckdb(binder: BinderProtocol, query: syntax.QueryText) -> TablePlan:
    check_syntax(query.sql)
    tree, unnamed = parse(query)
    guard.check_functions(tree)
    return _QueryBinder(binder, query, unnamed).bind(tree)


def _value(binder: BinderProtocol, parameter: syntax.Parameter) -> Any:
    """A result of one cell stands for its value."""
    value = binder.value(parameter)
    return binder.scalar(parameter) if isinstance(as_step(value), Step) else value


class _QueryBinder:
    def __init__(self, binder: BinderProtocol, query: syntax.QueryText, unnamed: set[str]) -> None:
        self._operands = {source_name(number): each for number, each in enumerate(query.sources)}
        self._values = {parameter_name(number): _value(binder, each) for number, each in enumerate(query.parameters)}
        self._binder, self._unnamed = binder, unnamed
        self._sources: list[Source] = []

    def bind(self, tree: exp.Expr) -> TablePlan:
        if not isinstance(tree, exp.Select | exp.SetOperation):
            tree = exp.select("*").from_(
                tree if isinstance(tree, exp.Subquery) else exp.Subquery(this=tree), copy=False
            )
        self._find_sources(tree, self._binder, frozenset())
        self._read_the_clock(tree)
        self._sources = [with_pivot_keys(source, self._formula) for source in self._sources]
        for source in self._sources:
            source.yield_to(self._shown_around(source, tree))
        for select in list(tree.find_all(exp.Select)):
            if own := [source for source in self._sources if source.query is select]:
                push_down(select, own, self._formula)
        streams = dict(self._streams(tree))
        for select in tree.find_all(exp.Select):
            if select is tree or select.args.get("limit") or select.args.get("order"):
                ordering.order_groups(select)
        types = [type for plan in streams.values() for type in plan.outline.types]
        zone = session_zone([*types, *(name for _, name in _own_types(tree))])
        for placeholder in list(tree.find_all(exp.Placeholder)):
            placeholder.replace(literal(self._values[placeholder.name]))
        _name_own_types(tree, zone)
        columns = [pair for plan in streams.values() for pair in zip(plan.columns, plan.outline.types, strict=True)]
        adapt_opaque_times(tree, columns, zone)
        try:
            return self._finished(tree.copy(), columns, streams, zone, widen=True)
        except QueryError as error:
            if "BIGINT" not in str(error):
                raise
        # Some functions take only 32-bit integers. DuckDB's narrow arithmetic is exact too, or else fails.
        return self._finished(tree, columns, streams, zone, widen=False)

    def _read_the_clock(self, tree: exp.Expr) -> None:
        """DuckDB would give the time at which it runs the query, and in the zone of the query's columns."""
        taken = {each.name.casefold() for source in self._sources for each in source.scope.fields}
        taken |= {x.name.casefold() for x in tree.find_all(exp.Identifier) if not isinstance(x.parent, exp.Column)} - {
            name.casefold() for name in self._unnamed
        }
        for node in list(tree.find_all(exp.Column, exp.Anonymous)):
            name, is_word = node.name.casefold(), isinstance(node, exp.Column)
            is_plain = not (node.args.get("table") or name in taken) if is_word else not node.expressions
            if is_plain and (reading := (CLOCK_WORDS if is_word else CLOCK_FUNCTIONS).get(name)):
                value = literal(reading(self._binder.now))
                node.replace(value.as_(quoted(node.name)) if is_word and isinstance(node.parent, exp.Select) else value)

    def _finished(
        self, tree: exp.Expr, columns: list[tuple[str, Type]], streams: dict[str, TablePlan], zone: str, *, widen: bool
    ) -> DuckDbQuery:
        with_our_meanings(tree, columns, widen=widen)
        list_pivot_values(tree, lambda query: self._planned(query, streams, zone), self._binder.engine, zone)
        return self._planned(tree, streams, zone)

    def _planned(self, tree: exp.Expr, streams: dict[str, TablePlan], zone: str) -> DuckDbQuery:
        """DuckDB binds the query to find its columns, without reading a row."""
        shown = sql_of(tree)
        try:
            with planning() as connection:
                for name, plan in streams.items():
                    connection.register(name, Stream(stream_schema(plan.columns, plan.outline.types, zone)))
                relation = connection.sql(shown)
                names, given = relation.columns, relation.types
        except QueryError as error:
            if "does not exist" in str(error) or "not in the catalog" in str(error):
                guard.check_known(tree)
            explain_opaque_time(error)
            raise
        types, formulas = zip(
            *(result_column(type, f"#{number}", zone) for number, type in enumerate(given, 1)), strict=True
        )
        names = [syntax.Unnamed(name) if name in self._unnamed else name for name in names]
        sql = f"SELECT {', '.join(formulas)} FROM ({shown})"
        return DuckDbQuery(sql, shown, streams, zone, list(map(Names().free, names)), types)

    def _find_sources(self, node: exp.Expr, binder: BinderProtocol, tables: frozenset[str]) -> None:
        """Replace our relations below a node by streams. `tables` are the names of WITH that DuckDB computes."""
        if clause := node.args.get("with_"):
            for named in list(clause.expressions):
                name, is_recursive = named.alias.casefold(), bool(clause.args.get("recursive"))
                inner = tables | {name} if is_recursive else tables
                if relation := self._on_our_side(named.this, binder, inner):
                    columns = [syntax.Name(each.name) for each in named.args["alias"].columns]
                    binder, tables = binder.naming(syntax.Name(named.alias), relation, columns), tables - {name}
                    named.pop()
                else:
                    self._find_sources(named.this, binder, inner)
                    tables |= {name}
            if not clause.expressions:
                clause.pop()
        if isinstance(node, exp.Table):
            self._resolve(node, binder, tables)
        for child in list(node.iter_expressions()):
            if isinstance(child, exp.Select) and (relation := self._on_our_side(child, binder, tables)):
                self._replace_subquery(child, relation)
            elif child is not clause:
                self._find_sources(child, binder, tables)

    def _resolve(self, table: exp.Table, binder: BinderProtocol, tables: frozenset[str]) -> None:
        guard.check_table(table)
        if isinstance(table.this, exp.Identifier) and table.name.casefold() not in tables:
            operand = self._operands.get(table.name) or syntax.Reference(syntax.Name(table.name, table.this.quoted))
            self._add_source(table, binder.source(operand), default_alias(operand) or _file_stem(operand))

    def _replace_subquery(self, select: exp.Select, relation: Relation) -> None:
        holder = select.parent
        if (
            isinstance(holder, exp.Subquery)
            and isinstance(holder.parent, exp.From | exp.Join | exp.Pivot)
            and holder.arg_key == "this"
        ):
            parts = {key: holder.args.get(key) for key in ("alias", "joins", "pivots", "sample")}
            if not any(holder.args.get(key) for key in ("order", "limit", "offset")):
                self._add_source(holder.replace(exp.Table(**parts)), relation, None)
                return
        table = exp.Table()
        select.replace(exp.Select(expressions=[exp.Star()], from_=exp.From(this=table)))
        self._add_source(table, relation, None)

    def _add_source(self, table: exp.Table, relation: Relation, name: str | None) -> None:
        stream = f"stream {len(self._sources) + 1}"
        table.set("this", quoted(stream))
        if not table.alias:
            columns = table.args["alias"].columns if table.args.get("alias") else None
            table.set("alias", exp.TableAlias(this=quoted(name or stream), columns=columns))
        self._sources.append(Source(table, relation))

    def _on_our_side(self, query: exp.Expr, binder: BinderProtocol, tables: frozenset[str]) -> Relation | None:
        """The plan of a subquery, if it needs nothing of DuckDB or of the query around it."""
        if not isinstance(query, exp.Select) or not query.find(exp.Table):
            return None
        binder = binder.inside(names_in(query)) if _may_be_correlated(query) else binder
        query = query.copy()
        for table in query.find_all(exp.Table):
            if table.name.casefold() in tables:
                return None
            if (operand := self._operands.get(table.name)) is not None:
                binder = binder.naming(syntax.Name(table.name, True), operand)
                if not table.alias and (alias := default_alias(operand)):
                    table.set("alias", exp.TableAlias(this=quoted(alias)))
        try:
            return binder.for_subquery(self._values).relation(parse_array_query(_in_our_sql(query)))
        except QueryError as error:
            if error.is_final:
                raise
            return None

    def _formula(self, node: exp.Expr, scope: Scope) -> Expression | None:
        binder = self._binder.for_subquery(self._values)
        return Formulas(binder, scope, "a formula").bind(parse_array_query(_in_our_sql(node)))

    def _shown_around(self, source: Source, tree: exp.Expr) -> set[str]:
        """The names that the queries around a correlated subquery show, unless they stand qualified with its source."""
        if source.query is None or not _may_be_correlated(source.query):
            return set()
        around = [other for other in self._sources if other.query and other.query is not source.query]
        around = [x for x in around if x.query and any(node is source.query for node in x.query.find_all(exp.Select))]
        own = {
            x.name.casefold() for x in tree.find_all(exp.Column) if x.table.casefold() == source.table.alias.casefold()
        }
        return {each.name.casefold() for other in around for each in other.scope.fields if each.shown} - own

    def _streams(self, tree: exp.Expr) -> Iterator[tuple[str, TablePlan]]:
        names = names_in(tree)
        for source, fields in [(source, source.fields(names)) for source in self._sources]:
            select = source.query
            plan = source.stream(fields, ordered=select is None or ordering.sees_order(select))
            if select and ordering.needs_row_numbers(select) and not source.shows_extra_columns():
                plan = NumberRows(plan, [*plan.columns, _ROW_NUMBER])
                source.hide([_ROW_NUMBER])
                ordering.add_keys(select, [exp.Column(this=quoted(_ROW_NUMBER))])
            yield source.table.name, plan


def _file_stem(operand: syntax.Expression) -> str | None:
    """DuckDB calls a file without an alias by its name."""
    if isinstance(operand, syntax.Literal) and isinstance(operand.value, str):
        return PurePath(operand.value).name.partition(".")[0]
    return None


def _may_be_correlated(query: exp.Expr) -> bool:
    """Whether a query lies inside a formula or a lateral join of another."""
    holders = (exp.Subquery, exp.From, exp.CTE, exp.With, exp.SetOperation, exp.Select)
    while (parent := query.parent) is not None:
        is_joined = isinstance(parent, exp.Join) and query.arg_key == "this"
        if query.arg_key == "expressions" and isinstance(parent, exp.Select):
            return True
        if not (is_joined or isinstance(parent, holders)):
            return True
        query = parent
    return False


def _own_types(tree: exp.Expr) -> Iterator[tuple[exp.DataType, str]]:
    """Each placeholder of a type that DuckDB lacks, and that type."""
    for type in list(tree.find_all(exp.DataType)):
        if found := re.fullmatch(f"{OWN_TYPE}((?:[0-9a-f]{{2}})+)", str(type.args.get("kind"))):
            yield type, bytes.fromhex(found[1]).decode(errors="replace")


def _in_our_sql(node: exp.Expr) -> str:
    node = node.copy()
    for type, name in _own_types(node):
        type.set("kind", exp.var(name))
    return sql_of(node)


def _name_own_types(tree: exp.Expr, zone: str) -> None:
    for type, name in _own_types(tree):
        if name in (f"timestamptz[{zone}]", "timestamp_ns"):
            type.replace(exp.DataType.build(name.partition("[")[0], dialect="duckdb"))
        else:
            raise QueryError(f"a cast to {name} needs a formula of one array or table here; make it in a subquery")
