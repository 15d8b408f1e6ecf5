"""`Binder`, which resolves one statement's names and turns its expressions into logical plans or constants."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from arraydb_operators.expressions.functions import FUNCTIONS
from arraydb_operators.expressions.nodes import Expression
from arraydb_operators.expressions.python_values import to_python
from arraydb_storage import Attribute, Block, Dimension, LimitError, QueryError, Schema, Store, Version
from arraydb_storage.errors import suggest
from arraydb_storage.grid import automatic_chunks

from ...language import syntax
from ...language.query_text import MAIN_SCHEMA, TABLE_FUNCTIONS
from ...options import is_whole, shown
from ...runtime.engine import Engine
from ..logical.fitting.loadings import Loadings
from ..logical.fitting.models import ModelPlan
from ..logical.plans import Plan, Relation, Step, TablePlan
from ..logical.scans import table_of
from .afl import AFL
from .definitions.queries import noted_query
from .definitions.reads import Read
from .error_context import blame
from .names import Parameters, stored_name, stored_step
from .operands import as_array, as_step
from .parameters import parameter
from .slicing import sliced
from .sources import resolved
from .sql.file_functions import FILE_FUNCTIONS, as_read
from .sql.formulas import Formulas
from .sql.routing import NeedsDuckDbError, is_query, prefers_duckdb
from .sql.scope import means
from .sql.select import ONE_ROW, bind_select, bind_values
from .to_array import MISSING
from .views import view_query

MAX_PLAN_STEPS = 2000
Bound = TypeVar("Bound")


@dataclass
class Binder:
    """Binds one statement. Each stored name means one version throughout it."""

    store: Store
    engine: Engine
    parameters: Parameters
    named: tuple[tuple[syntax.Name, Any], ...] = ()
    """The queries of enclosing WITH clauses, innermost first."""
    steps: dict[tuple[str, int | None], Step] = field(default_factory=dict)
    sources: dict[int, tuple[syntax.Expression, Relation]] = field(default_factory=dict)
    """The sources that have been bound, by the identity of their nodes. A query may be bound twice."""
    uses_duckdb: bool = True
    leaves_large_tables: bool = True
    """Whether a query of large tables goes to DuckDB even if our operators could run it."""
    outer_names: frozenset[str] = frozenset()
    """The columns of the enclosing queries, in lower case."""
    views: tuple[str, ...] = ()
    """The names of the views whose queries are being bound."""
    reads: list[Read] = field(default_factory=list)
    """The stored versions that the result depends on."""
    now: datetime = field(default_factory=partial(datetime.now, UTC))

    def value(self, expression: syntax.Expression | syntax.Range | None) -> Any:
        match expression:
            case None:
                return None
            case syntax.Literal(value):
                return value
            case syntax.Parameter(key):
                return parameter(self.parameters, key)
            case syntax.List(items):
                return [self.value(item) for item in items]
            case syntax.Dictionary(keys, values):
                return dict(zip(keys, map(self.value, values), strict=True))
            case syntax.Range(start, stop, step):
                return slice(self.value(start), self.value(stop), self.value(step))
            case syntax.Subscript(source, items):
                return sliced(self.array(source), tuple(map(self.value, items)))
            case syntax.Reference():
                return self._reference(expression)
            case syntax.SchemaLiteral():
                return _schema(expression)
            case syntax.Select():
                return self._select(expression)
            case syntax.QueryText():
                return self._on_duckdb(expression)
            case syntax.Values():
                return bind_values(self, expression)
            case syntax.Describe(source):
                from .description import describe  # Deferred for start-up time.

                return table_of("the description", describe(self._operand(Binder.step, source), self.engine))
            case syntax.Call(name) if name in FILE_FUNCTIONS:
                return self._operator(as_read(expression))
            case syntax.Call(name) if name in AFL or (name not in FUNCTIONS and name.isidentifier()):
                return self._operator(expression)
        return self.scalar(expression)

    def scalar(self, expression: syntax.Expression) -> Any:
        """Evaluate a formula that uses no column."""
        bound = Formulas(self, ONE_ROW, "a constant").bind(expression)
        return to_python(bound.evaluate(Block.dense((range(1),), {}), None).pick((1,), ...), bound.type)[0]

    def step(self, expression: syntax.Expression) -> Relation | ModelPlan:
        name = f"${expression.key}" if isinstance(expression, syntax.Parameter) else "the array"
        value = as_step(self.value(expression))
        value = value if isinstance(expression, syntax.List) else resolved(value, self.engine, name)
        return value if isinstance(value, ModelPlan | TablePlan) else as_array(value, name)

    def noted_step(self, source: syntax.Expression, text: str) -> Relation | ModelPlan:
        """Bind a statement's whole query, and note on the plan how it was made."""
        return noted_query(partial(self.step, source), text, source, self.parameters, self.reads, self.engine)

    def relation(self, expression: syntax.Expression) -> Relation:
        """Bind an array or a table. A model stands for the table of its loadings."""
        step = self.step(expression)
        return Loadings(step) if isinstance(step, ModelPlan) else step

    def source(self, expression: syntax.Expression) -> Relation:
        """Bind what stands for a table in FROM."""
        if is_query(expression):
            return self.relation(expression)
        if isinstance(expression, syntax.Reference):  # Its meaning depends on the enclosing WITH clauses.
            return self._operand(Binder.relation, expression)
        if id(expression) not in self.sources:
            self.sources[id(expression)] = expression, self._operand(Binder.relation, expression)
        return self.sources[id(expression)][1]

    def _operand(self, bind: Callable[["Binder", syntax.Expression], Bound], expression: syntax.Expression) -> Bound:
        """Our own syntax means the same wherever the query around it runs, so its errors are final."""
        try:
            return bind(replace(self, uses_duckdb=True, leaves_large_tables=True), expression)
        except QueryError as error:
            error.is_final = True
            raise

    def naming(self, name: syntax.Name, value: Any, columns: Sequence[syntax.Name] = ()) -> "Binder":
        """A binder in which a name means a plan, or an operand that is bound when the name is used."""
        if columns:
            value = bind_select(self, syntax.Select(source=syntax.Aliased(syntax.Literal(value), name, tuple(columns))))
        elif not isinstance(value, Step):
            value = partial(self.source, value)
        return replace(self, named=((name, value), *self.named))

    def for_subquery(self, parameters: Parameters) -> "Binder":
        """A binder for a part of a query that runs on DuckDB. It refuses what would need DuckDB again."""
        return replace(self, parameters=parameters, uses_duckdb=False)

    def inside(self, names: Iterable[str]) -> "Binder":
        """A binder for a subquery in a formula, which could refer to these columns of the query around it."""
        return replace(self, outer_names=self.outer_names | {name.casefold() for name in names})

    def duckdb_function(self, name: str, operands: Sequence[Expression]) -> Expression:
        from .duckdb.functions import duckdb_function  # Only such a function needs DuckDB.

        return duckdb_function(name, operands)

    def array(self, expression: syntax.Expression) -> Plan:
        return as_array(self.step(expression))

    def options(self, options: syntax.Options) -> dict[str, Any]:
        """NULL asks for an option's default, except that `default NULL` says that empty cells are missing."""
        values = {name: self._option(value) for name, value in options.items()}
        return values | {"default": MISSING} if values.get("default", 0) is None else values

    def _option(self, expression: syntax.Expression) -> Any:
        """Here `range` is a list of whole numbers, as in Python and DuckDB."""
        if isinstance(expression, syntax.List):
            return list(map(self._option, expression.items))
        if not (isinstance(expression, syntax.Call) and expression.name == "range"):
            return self.value(expression)
        bounds = list(map(self.value, expression.arguments))
        if not (1 <= len(bounds) <= 3 and all(map(is_whole, bounds))) or bounds[2:] == [0]:
            raise QueryError("range takes whole numbers: a stop, or a start, a stop and a step other than 0")
        return range(*bounds)

    def name(self, name: syntax.Name) -> str:
        return stored_name(self.store, name.text, name.quoted)

    def _operator(self, call: syntax.Call) -> Step:
        if call.name in TABLE_FUNCTIONS:
            raise NeedsDuckDbError(f"{call.name} makes a table, so it can stand only in FROM")
        if call.name not in AFL:
            _check_operator(call.name)
        if call.distinct or call.filter or call.partition is not None:
            raise QueryError(f"{call.name} takes no DISTINCT, FILTER or OVER")
        if call.name not in AFL:
            from .operator_table import apply  # Deferred for start-up time.

            arguments = list(map(self.value, call.arguments))
            options = self.options({name: each for name, each in call.options.items() if name != "init"})
            if "init" in call.options:
                options["init"] = self._start(call.options["init"])
            return apply(call.name, arguments, options, self.engine)
        with blame(call.name):
            return AFL[call.name](self, call)

    def _start(self, expression: syntax.Expression) -> Any:
        """Bind `init`. It is not a source, so a model is not behind when that changes."""
        return replace(self, steps=dict(self.steps), sources={}, reads=[]).value(expression)

    def _select(self, select: syntax.Select) -> Any:
        """Our own operators take a query if they can, unless it is one of large tables. DuckDB takes the rest."""
        if (as_text := select.as_text) is None:
            return self._on_arrays(select)
        ways: list[Callable[[], Any]] = [lambda: self._on_arrays(select), lambda: self._on_duckdb(as_text())]
        if self.leaves_large_tables and prefers_duckdb(self, select):
            ways = ways[::-1] if self.uses_duckdb else ways[1:]
        errors = []
        for way in ways:
            try:
                return way()
            except QueryError as error:
                if error.is_final:
                    raise
                errors.append(error)
        if self.uses_duckdb and isinstance(errors[0], NeedsDuckDbError):
            with suppress(QueryError):  # A subquery of large tables may need a type that DuckDB lacks.
                return replace(self, leaves_large_tables=False)._on_arrays(select)
        raise _most_telling(errors)

    def _on_duckdb(self, query: syntax.QueryText) -> TablePlan:
        if not self.uses_duckdb:
            raise NeedsDuckDbError("this query needs DuckDB")
        from .duckdb.query import bind_for_duckdb  # Arrays alone never need DuckDB.

        return bind_for_duckdb(self, query)

    def _on_arrays(self, select: syntax.Select) -> Any:
        """Its subqueries stay on our side too. If one cannot, the whole query goes to DuckDB, which divides it."""
        binder = replace(self, uses_duckdb=False)
        for each in select.named:
            _check_size(value := binder.step(each.expression))
            binder = binder.naming(each.name, value, each.columns)
        source = select.source
        bare = select == syntax.Select(source=source, named=select.named)
        if bare and source is not None and not isinstance(source, syntax.Aliased | syntax.Join):
            return binder.step(source) if is_query(source) else binder._operand(Binder.step, source)
        return bind_select(binder, select)

    def _view(self, version: Version) -> Step:
        """Its query sees the stored names, and nothing of the statement around it."""
        query = view_query(version, self.views)
        inner = replace(self, parameters=(), named=(), outer_names=frozenset(), views=(*self.views, version.name))
        _check_size(step := inner._operand(Binder.step, query))
        if step.is_query and step not in self.steps.values():
            step.derive(name=version.name)
        return step

    def _reference(self, reference: syntax.Reference) -> Step:
        if reference.part and self._is_schema(reference.name):
            return replace(self, named=())._reference(syntax.Reference(reference.part, reference.version))
        number = self.value(reference.version)
        if reference.version is not None and not is_whole(number):
            raise QueryError(f"a version is a whole number, not {shown(number)}")
        step: Step | None = next(
            (value for name, value in self.named if number is None and means(reference.name, name.text)), None
        )
        step = step() if isinstance(step, partial) else step
        if step is None:
            key = self.name(reference.name), None if number is None else int(number)
            if key not in self.steps:
                snapshot = self.store.snapshot(*key)
                self.reads.append(Read.of(snapshot.version, pinned=number is not None))
                self.steps[key] = (
                    self._view(snapshot.version) if snapshot.version.kind == "view" else stored_step(snapshot)
                )
            step = self.steps[key]
        if reference.part is None:
            return step
        if not isinstance(step, ModelPlan):
            kind = "an array" if isinstance(step, Plan) else "a table"
            raise QueryError(f"{step.name} is {kind}, and only a model has parts such as '{reference.part.text}'")
        return step.part(reference.part.text)

    def _is_schema(self, name: syntax.Name) -> bool:
        """As in DuckDB, `main.t` means the stored `t`, unless `main` names something itself."""
        is_free = means(name, MAIN_SCHEMA) and not any(means(name, each.text) for each, _ in self.named)
        return is_free and self.store.latest(self.name(name)) is None


def _most_telling(errors: Sequence[QueryError]) -> QueryError:
    """Our own error names the place and suggests a spelling, unless it says only that DuckDB was needed."""
    return next((error for error in errors if not isinstance(error, NeedsDuckDbError)), errors[0])


def _check_operator(name: str) -> None:
    from .operator_table import OPERATORS  # Slow to import, and most statements need none of them.

    if name.startswith("read_") or name.endswith("_scan"):
        raise QueryError(f"there is no operator '{name}'; read a file with FROM 'file' or read('file', ...)")
    if name not in OPERATORS:
        raise QueryError(f"there is no operator '{name}'{suggest(name, [*map(str.upper, OPERATORS), *AFL])}")


def _check_size(plan: Step) -> None:
    """A query that is named twice is planned twice, so each name of a WITH clause can double the plan."""
    steps = [plan]
    for step in steps:
        steps += step.inputs
        if len(steps) > MAX_PLAN_STEPS:
            raise LimitError(
                f"a view or a query in WITH passes the limit of {MAX_PLAN_STEPS:,} steps; store a part of it first"
            )


def _schema(literal: syntax.SchemaLiteral) -> Schema:
    dimensions = [
        Dimension(each.name, 0 if each.high is None else each.high - each.low + 1, each.low, each.high is None)
        for each in literal.dimensions
    ]
    automatic = automatic_chunks([None if each.unbounded else each.length for each in dimensions])
    given = [each.chunk for each in literal.dimensions]
    chunks = tuple(side or chosen for side, chosen in zip(given, automatic, strict=True))
    return Schema(
        tuple(dimensions), tuple(Attribute(**vars(each)) for each in literal.attributes), chunks, not any(given)
    )
