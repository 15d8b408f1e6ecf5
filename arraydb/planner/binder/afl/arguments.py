"""Reading the arguments of an AFL operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from arraydb_operators.expressions.functions import FUNCTIONS
from arraydb_operators.expressions.nodes import Along, Column, Expression
from arraydb_operators.relational.aggregates.functions import AGGREGATES, Aggregate
from arraydb_storage import QueryError, Schema
from arraydb_storage.errors import suggest

from ....language import syntax
from ....options import is_whole, shown
from ...logical.coordinates import meaning
from ...logical.plans import Plan, Step
from ...logical.scans import Renamed
from ..binder_protocol import BinderProtocol
from ..sql.formulas import AggregateCall, Formulas, WindowCall
from ..sql.projection import project
from ..sql.scope import Scope, qualified


class Origin(NamedTuple):
    """`array.name` still means what is now called `current`."""

    array: str
    name: str
    current: str


@dataclass(frozen=True, eq=False, repr=False)
class Qualified(Renamed):
    """An operator's result, which remembers the arrays that went into it for the operators around it."""

    origins: Sequence[Origin] = ()
    filled: frozenset[int] = frozenset()


@dataclass
class Arguments:
    binder: BinderProtocol
    call: syntax.Call
    usage: str
    origins: list[Origin] = field(default_factory=list)
    filled: frozenset[int] = frozenset()
    """The result's attributes that have a value at every position; see `Scope.filled`."""
    reads_array: bool = False

    @property
    def nodes(self) -> tuple[syntax.Expression, ...]:
        return self.call.arguments

    def wrong(self, cause: str) -> QueryError:
        return QueryError(f"{cause}; write {self.usage}")

    def expect(self, fewest: int, most: int | None) -> None:
        if len(self.nodes) < fewest or (most is not None and len(self.nodes) > most):
            count = fewest if fewest == most else f"{fewest} or more" if most is None else f"{fewest} to {most}"
            raise self.wrong(f"it takes {count} argument(s), not {len(self.nodes)}")

    def scope(self, at: int = 0, *, tables: bool = False) -> Scope:
        """Bind an array argument.

        All its dimensions and attributes are visible, under its own name or the one after AS.
        """
        self.expect(at + 1, None)
        node, alias = self.nodes[at], None
        if isinstance(node, syntax.Aliased):
            alias, node = node.name.text, node.expression
        elif isinstance(node, syntax.Reference):
            alias = (node.part or node.name).text
        source = self.binder.relation(node) if tables else self.binder.array(node)
        hides = isinstance(source, Plan) and source.visible is not None
        scope = Scope.of(Renamed(source, source.schema) if isinstance(source, Plan) and hides else source, alias)
        origins = [Origin(alias, each.name, each.name) for each in scope.fields] if alias else []
        if isinstance(source, Qualified):
            fields = {each.name: each for each in scope.fields}
            origins += (kept := [each for each in source.origins if each.current in fields and each.array != alias])
            more = (replace(fields[each.current], name=each.name, table=each.array, shown=False) for each in kept)
            scope = replace(scope, fields=(*scope.fields, *more), filled=scope.filled | source.filled)
        self.origins += origins if at == 0 else []
        self.reads_array = True
        return scope

    def array(self, at: int = 0) -> Plan:
        return self.scope(at).array

    def schema(self, at: int) -> Schema:
        """Bind a schema argument, which is written out or is that of an array."""
        node = self.nodes[at]
        if isinstance(node, syntax.Literal | syntax.Aliased | syntax.Order | syntax.Star):
            raise self.wrong("it needs a schema, or an array that has the schema")
        return self.binder.value(node) if isinstance(node, syntax.SchemaLiteral) else self.binder.array(node).schema

    def constant(self, node: syntax.Expression, what: str) -> object:
        if isinstance(node, syntax.Reference | syntax.Aliased | syntax.Order | syntax.Star) or is_aggregate(node):
            raise self.wrong(f"{what} is missing, or is not a constant")
        return self.binder.scalar(node)

    def whole(self, node: syntax.Expression, what: str, least: int) -> int:
        value = self.constant(node, what)
        if not (isinstance(value, int) and is_whole(value) and value >= least):
            raise self.wrong(f"{what} is a whole number of at least {least}, not {shown(value)}")
        return value

    def mode(self, scope: Scope, node: syntax.Expression) -> int:
        if not isinstance(node, syntax.Reference) or node.version:
            raise self.wrong("it needs the name of a dimension")
        name, table = qualified(node)
        if (found := scope.find(name, table)) is None or not isinstance(found.index, Along):
            typed = f"{node.name.text}.{name.text}" if node.part else name.text
            raise self.wrong(
                f"{scope.array.name} has no dimension '{typed}'{suggest(name.text, scope.array.schema.dims)}"
            )
        return found.index.mode

    def modes(self, scope: Scope, nodes: Sequence[syntax.Expression]) -> list[int]:
        modes = [self.mode(scope, node) for node in nodes]
        if twice := [mode for mode in modes if modes.count(mode) > 1]:
            raise self.wrong(f"the dimension '{scope.array.schema.dims[twice[0]]}' is named twice")
        return modes

    def attribute(self, scope: Scope, node: syntax.Expression) -> Column:
        if not isinstance(node, syntax.Reference) or node.version:
            raise self.wrong("it needs the name of an attribute")
        found = scope.need(*qualified(node))
        if not isinstance(found.expression, Column):
            raise self.wrong(f"'{found.name}' is not an attribute")
        return found.expression

    def aggregates(self, scope: Scope, nodes: Sequence[syntax.Expression]) -> dict[str, Aggregate]:
        """Bind aggregates, keyed by their results' names: the one after AS, or else one like `v_avg` or `count`."""
        names, totals = [], []
        for node in nodes:
            call = node.expression if isinstance(node, syntax.Aliased) else node
            if isinstance(call, syntax.Call) and call.name not in AGGREGATES and call.name not in FUNCTIONS:
                raise QueryError(
                    f"the aggregate '{call.name}' is not supported; list('aggregates') gives those that are"
                )
            total = Formulas(self.binder, scope, None).bind(call) if is_aggregate(call) else None
            if (
                not isinstance(call, syntax.Call)
                or not isinstance(total, AggregateCall)
                or isinstance(total, WindowCall)
            ):
                raise self.wrong("it needs an aggregate here, such as avg(v) or count(*)")
            subject = call.arguments[0] if call.arguments else None
            own = isinstance(subject, syntax.Reference) and scope.need(*qualified(subject))
            names.append(
                node.name.text if isinstance(node, syntax.Aliased) else f"{own.name}_{call.name}" if own else call.name
            )
            totals.append(total.aggregate)
        if not totals:
            raise self.wrong("it needs an aggregate, such as avg(v) or count(*)")
        distinct_names(names)
        return dict(zip(names, totals, strict=True))


@dataclass(frozen=True)
class AflOperator:
    usage: str
    meaning: str
    example: str
    options: type | None
    """The class that declares the options which `bind` reads, if it reads any."""
    bind: Callable[[Arguments], Step]

    def __call__(self, binder: BinderProtocol, call: syntax.Call) -> Step:
        arguments = Arguments(binder, call, self.usage)
        if call.options and self.options is None:
            raise arguments.wrong(f"there is no option '{next(iter(call.options))}'")
        if not isinstance(step := self.bind(arguments), Plan) or not arguments.reads_array:
            return step
        name = "" if call.name == "scan" else f"{call.name}({step.name})"
        return Qualified(step, step.schema, None, arguments.origins, arguments.filled, new_name=name)


def written(
    usage: str, meaning: str, example: str, options: type | None = None
) -> Callable[[Callable[[Arguments], Step]], AflOperator]:
    """Make a function an AFL operator, whose errors and help show its usage."""
    return lambda bind: AflOperator(usage, meaning, example, options, bind)


def is_aggregate(node: syntax.Expression) -> bool:
    call = node.expression if isinstance(node, syntax.Aliased) else node
    return isinstance(call, syntax.Call) and call.name in AGGREGATES


def distinct_names(names: Sequence[str]) -> None:
    folded = [name.casefold() for name in names]
    if twice := [name for name in names if folded.count(name.casefold()) > 1]:
        raise QueryError(f"the result would have the name '{twice[-1]}' twice; give one of them another")


def with_attributes(scope: Scope, names: Sequence[str], outputs: Sequence[Expression]) -> Plan:
    """Plan an array with the same dimensions, and with the formulas as its attributes."""
    dimensions = scope.array.schema.dimensions
    meanings = [meaning(each, mode) for mode, each in enumerate(dimensions)]
    return project(scope, [*scope.array.schema.dims, *names], [*meanings, *outputs])
