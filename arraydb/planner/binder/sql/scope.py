"""The names that a formula can use, and the relation that it is evaluated on."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from arraydb_operators.expressions.chunk_skipping import MAX_TESTED, listed, positions_where, split_condition
from arraydb_operators.expressions.logic import connect
from arraydb_operators.expressions.nodes import Along, Constant, Expression, Random, Spanning
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.joins.lookup import Link
from arraydb_storage import Labels, QueryError, Schema
from arraydb_storage.errors import suggest
from arraydb_storage.schema.label_placement import complete_spans
from arraydb_storage.schema.values import Values

from ....language.syntax import Name, Reference
from ....schemas import Names
from ...logical.cells import Filter, JoinPartitions
from ...logical.coordinates import meaning
from ...logical.plans import Plan, Relation, TablePlan
from ...logical.rows import FilterRows, ListCells, ProjectRows
from ...rules.rewriter import rewritten
from ..slicing import take
from ..to_array import columns_of

Change = Callable[[Expression], Expression | None]


@dataclass(frozen=True)
class ScopeField:
    name: str
    table: str | None
    expression: Expression
    shown: bool = True
    """Whether `*` selects the field. A name that is shown is preferred to one that is not."""
    index: Expression | None = None
    """If the field is a dimension, the formula for its coordinate."""
    merged: bool = False
    """Whether the field is hidden only because USING shows the other side's field in its place."""
    yields: bool = False
    """Whether an alias of its name comes first. That is so of labels that have several dimensions, or none."""

    def changed(self, change: Change) -> "ScopeField":
        return replace(
            self, expression=self.expression.substitute(change), index=self.index and self.index.substitute(change)
        )


def means(name: Name, known: str | None) -> bool:
    return known is not None and (name.text == known if name.quoted else name.text.casefold() == known.casefold())


def qualified(reference: Reference) -> tuple[Name, Name | None]:
    """Split a reference into the column's name and, for `a.v`, the table's."""
    return (reference.part, reference.name) if reference.part else (reference.name, None)


@dataclass(frozen=True)
class Scope:
    source: Relation
    fields: tuple[ScopeField, ...]
    filled: frozenset[int] = frozenset()
    """The attributes that have a value at every position, even where the cell as a whole is empty."""
    gaps: frozenset[frozenset[int]] = frozenset({frozenset()})
    """For each side of a join that can make a cell empty: the other sides' attributes, which may have values there."""
    unshrunk: tuple[Expression, ...] = ()
    """Conditions on one long dimension each, outside which all the cells are empty.

    Shrinking the dimension would list the positions that stay, so that waits until a result is known to show it.
    """

    @classmethod
    def of(cls, source: Relation, table: str | None = None, columns: Sequence[Name] = ()) -> "Scope":
        """Make the scope of an array or a table. `columns` gives new names to the first of its columns."""
        if isinstance(source, TablePlan):
            pairs = zip(source.columns, columns_of(source), strict=True)
            fields = [ScopeField(name, table, each) for name, each in pairs]
        else:
            fields = _array_fields(source, table)
        if len(columns) > len(source.columns):
            raise QueryError(f"{table} is given {len(columns)} names, but has {len(source.columns)} columns")
        fields[: len(columns)] = (replace(field, name=name.text) for field, name in zip(fields, columns, strict=False))
        full = isinstance(source, Plan) and source.outline.full
        return cls(source, tuple(fields), frozenset(range(len(source.outline.types) * full)))

    @property
    def array(self) -> Plan:
        assert isinstance(self.source, Plan)
        return self.source

    @property
    def attributes(self) -> list[Expression]:
        return attributes_of(self.source.outline) if isinstance(self.source, Plan) else columns_of(self.source)

    def drawing(self, random: Random) -> Random:
        """Return the same `random()`, with a value for each row of this scope."""
        return replace(random, shape=self.source.shape if isinstance(self.source, Plan) else (1 << 62,))

    @cached_property
    def _by_name(self) -> dict[str, list[ScopeField]]:
        alike: dict[str, list[ScopeField]] = {}
        for each in self.fields:
            alike.setdefault(each.name.casefold(), []).append(each)
        return alike

    def find(self, name: Name, table: Name | None = None) -> ScopeField | None:
        alike = self._by_name.get(name.text.casefold(), [])
        found = [each for each in alike if means(name, each.name) and (table is None or means(table, each.table))]
        found = [each for each in found if each.shown] or found
        found = [each for each in found if each.name == name.text] or found
        if len({each.expression for each in found}) > 1:
            choices = " or ".join(f"{each.table or 'an alias'}.{each.name}" for each in found)
            raise QueryError(f"'{name.text}' is ambiguous; write {choices}")
        return found[0] if found else None

    def need(self, name: Name, table: Name | None = None) -> ScopeField:
        if found := self.find(name, table):
            return found
        if table is not None and not any(means(table, each.table) for each in self.fields):
            raise QueryError(
                f"there is no '{table.text}' in FROM{suggest(table.text, filter(None, (f.table for f in self.fields)))}"
            )
        names = [each.name for each in self.fields if table is None or means(table, each.table)]
        raise QueryError(f"there is no dimension, attribute or column '{name.text}'{suggest(name.text, names)}")

    def starred(self, table: Name | None) -> list[ScopeField]:
        if table is None:
            return [each for each in self.fields if each.shown]
        found = [each for each in self.fields if means(table, each.table) and (each.shown or each.merged)]
        return found or [self.need(Name("*"), table)]

    def changed(self, source: Relation, change: Change) -> "Scope":
        fields = tuple(each.changed(change) for each in self.fields)
        return replace(self, source=source, fields=fields, unshrunk=tuple(x.substitute(change) for x in self.unshrunk))

    def taken(self, choices: Sequence[range | Values]) -> tuple["Scope", Change]:
        """Keep some positions of each dimension. Also return how a formula changes with that."""
        source = self.array
        if (result := take(source, choices)) is source:
            return self, lambda each: None

        def change(each: Expression) -> Expression | None:
            if not isinstance(each, Along) or len(choice := choices[each.mode]) == source.shape[each.mode]:
                return None
            if each.labels is None and isinstance(choice, range) and (choice.step == 1 or len(choice) < 2):
                return replace(each, start=each.start + choice.start)
            if each == meaning(source.schema.dimensions[each.mode], each.mode):
                return meaning(result.schema.dimensions[each.mode], each.mode)
            return following(each, each.mode, listed(choice))

        return self.changed(result, change), change

    def shrunk(self, modes: Container[int]) -> tuple["Scope", Change]:
        """Drop the positions of `modes` that the `unshrunk` conditions rule out."""
        if not self.unshrunk:
            return self, lambda each: None
        choices: list[range | Values] = list(map(range, self.array.shape))
        for mode, length in enumerate(self.array.shape):
            if mode in modes and (own := [each for each in self.unshrunk if each.only_mode == mode]):
                choices[mode] = positions_where(connect(False, *own), range(length))[0]
        return replace(self, unshrunk=()).taken(choices)

    def filtered(self, predicate: Expression, shown: Container[int] | None = None) -> tuple["Scope", Change]:
        """Apply WHERE, and return how a formula changes with it.

        A condition on one dimension alone shrinks that dimension.

        If only some modes are `shown` in the result, a long one among the others may keep its length.
        """
        if isinstance(source := self.source, TablePlan):
            return replace(self, source=FilterRows(source, predicate)), lambda each: None
        dimensions = enumerate(source.schema.dimensions)
        exact = [mode for mode, each in dimensions if shown is None or mode in shown or each.labels]
        choices, rest = split_condition(predicate, source.shape, exact)
        waiting = (each for each in rest if each.only_mode is not None and len(choices[each.only_mode]) <= MAX_TESTED)
        scope, change = replace(self, unshrunk=(*self.unshrunk, *waiting)).taken(choices)
        return (scope.where(connect(False, *rest).substitute(change)) if rest else scope), change

    def where(self, predicate: Expression) -> "Scope":
        """The cells of an array for which a condition does not hold become empty."""
        return replace(self, source=rewritten(Filter(self.array, predicate)))

    def beside(self, other: Plan, links: Sequence[Link], *, covered: bool, in_its_tiles: bool = False) -> "Scope":
        """For OVER: each cell also gets the attributes of the cell of `other` that the links lead to."""
        taken, schema = Names(), self.array.schema
        for name in (*schema.dims, *(each.name for each in schema.attributes)):
            taken.free(name)
        attributes = [*schema.attributes, *(replace(x, name=taken.free(x.name)) for x in other.schema.attributes)]
        plan = JoinPartitions(self.array, other, links, covered, in_its_tiles, attributes=attributes)
        return replace(self, source=plan, filled=self.filled | {*range(len(schema.attributes), len(attributes))})

    def rows(
        self, names: Sequence[str], outputs: Sequence[Expression], *, ordered: bool = True, limit: int | None = None
    ) -> TablePlan:
        """Plan a table of some formulas. An array's rows come in row-major order if they are to be `ordered`."""
        if isinstance(self.source, TablePlan):
            return ProjectRows(self.source, names, outputs)
        return ListCells(self.source, names, outputs, ordered, limit)


def following(along: Along, mode: int, places: Values) -> Along:
    """Return a formula of `mode` that gives, at each position, the value of `along` at the position in `places`."""
    labels = along.labels.take(places) if along.labels else Labels("", along.type, places + along.start)
    return Along(along.type, mode, 0, labels)


def _array_fields(source: Plan, table: str | None) -> list[ScopeField]:
    """Return the fields that an array shows, in their order, and then those that it hides."""
    schema, shown, found = source.schema, dict.fromkeys(source.columns), {}

    def add(name: str, expression: Expression, index: Expression | None = None) -> None:
        found[name] = ScopeField(name, table, expression, name in shown, index)

    for mode, dimension in enumerate(schema.dimensions):
        add(dimension.name, meaning(dimension, mode), Along("int64", mode, dimension.start))
        for labels in dimension.labels:
            if labels.name:
                add(labels.name, Along(labels.type, mode, 0, labels))
    for attribute, column in zip(schema.attributes, attributes_of(source.outline), strict=True):
        add(attribute.name, column)
    taken = set(map(str.casefold, found))
    others = [
        ScopeField(name, table, expression, False, yields=True)
        for name, expression in _other_labels(schema)
        if name.casefold() not in taken
    ]
    return [*map(found.pop, shown), *found.values(), *others]


def _other_labels(schema: Schema) -> Iterator[tuple[str, Expression]]:
    """Yield the labels of several dimensions or of none.

    Those with extra axes, such as bounds, are left out, since they have no single value in a cell.
    """
    for labels, spans in complete_spans(schema.dimensions).items():
        if not any(labels.extra_axes):
            positions = tuple(
                Along("int64", mode, 0, None if span.positions is None else Labels("", "int64", span.positions))
                for mode, span in spans
            )
            gaps = labels.null is not None or any(x.labels and (x.labels.values < 0).any() for x in positions)
            yield labels.name, Spanning(labels.type, labels, operands=positions, may_be_null=gaps)
    for labels in (labels for each in schema.attributes for labels in each.labels if not labels.values.ndim):
        yield labels.name, Constant.of(labels.vector, labels.type)


def as_table(source: Relation, *, ordered: bool = True) -> TablePlan:
    """Plan the rows that an array shows. A table is returned as it is."""
    if isinstance(source, TablePlan):
        return source
    scope = Scope.of(source)
    return scope.rows(source.columns, [each.expression for each in scope.fields if each.shown], ordered=ordered)
