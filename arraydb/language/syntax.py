"""The nodes of the syntax tree. They record what was written, and the binder works out what it means."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any


@dataclass(frozen=True)
class Name:
    """An identifier as typed. Unless it is quoted, it matches in any letter case."""

    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Literal:
    value: bool | int | float | str | None


@dataclass(frozen=True)
class Parameter:
    """`$name`, or the position of a `?` in the whole text, from 0. `$1` is position 0."""

    key: str | int


@dataclass(frozen=True)
class Reference:
    """`x`, `x@3`, `m.weights` or `m@2.weights`. Inside a formula, a column: `v` or `x.v`."""

    name: Name
    version: "Expression | None" = None
    part: Name | None = None


@dataclass(frozen=True)
class List:
    items: tuple["Expression", ...]


@dataclass(frozen=True)
class Dictionary:
    """`{em: 0.1, 'my time': 2, 0: 3}`, as the value of an option."""

    keys: tuple[str | int, ...]
    values: tuple["Expression", ...]


@dataclass(frozen=True)
class Range:
    """`start:stop:step` inside brackets."""

    start: "Expression | None"
    stop: "Expression | None"
    step: "Expression | None"


@dataclass(frozen=True)
class Subscript:
    source: "Expression"
    items: tuple["Expression | Range", ...]


@dataclass(frozen=True)
class Call:
    """An operator, a function or a symbol such as `+`. The name and the keys of `options` are in lower case."""

    name: str
    arguments: tuple["Expression", ...]
    options: Mapping[str, "Expression"] = field(default_factory=dict)
    distinct: bool = False
    filter: "Expression | None" = None
    partition: tuple["Expression", ...] | None = None
    """The PARTITION BY list of an OVER clause."""
    frame: "Frame | None" = None


@dataclass(frozen=True)
class Frame:
    """The ORDER BY of an OVER clause, with its first and last row counted from the current one. `None` is unbounded."""

    order: "Order"
    start: int | None = None
    stop: int | None = 0


@dataclass(frozen=True)
class Cast:
    operand: "Expression"
    type: str
    lenient: bool = False


@dataclass(frozen=True)
class Star:
    """`*`, `x.*` or `* EXCLUDE (a, b)`."""

    table: Name | None = None
    exclude: tuple[tuple[Name, Name | None], ...] = ()
    """Each column, and its table if that is named."""


class Unnamed(str):
    """The text of an expression, standing in for the name that it was not given."""


@dataclass(frozen=True)
class Aliased:
    """An item of a SELECT, a source in its FROM, a query in its WITH, or an argument with AS."""

    expression: "Expression"
    name: Name
    columns: tuple[Name, ...] = ()


@dataclass(frozen=True)
class Order:
    """A key of ORDER BY, or an argument with ASC or DESC."""

    expression: "Expression"
    descending: bool = False
    nulls_first: bool = False
    places_nulls: bool = field(default=False, compare=False)
    """Whether NULLS FIRST or LAST was written."""


@dataclass(frozen=True)
class Join:
    """`kind` is "inner", "left" or "right". A cross join is an inner one without a condition."""

    left: "Expression"
    right: "Expression"
    kind: str = "inner"
    on: "Expression | None" = None
    using: tuple[Name, ...] = ()
    natural: bool = False


@dataclass(frozen=True)
class QueryText:
    """A query in DuckDB's SQL, with placeholders for our own syntax. See `query_text.py`."""

    pieces: tuple[tuple[str, int], ...]
    """Each piece of the SQL, and the offset in `typed` that it comes from."""
    sources: tuple["Expression", ...]
    parameters: tuple[Parameter, ...]
    lists: tuple[tuple[str, ...], ...]
    """The typed text of each item of each SELECT."""
    typed: str

    @property
    def sql(self) -> str:
        return "".join(text for text, _ in self.pieces)

    def origin(self, offset: int) -> int:
        """Where the character at an offset in `sql` was typed."""
        for text, origin in self.pieces:
            if (offset := offset - len(text)) < 0:
                return origin
        return len(self.typed)


@dataclass(frozen=True)
class Select:
    """In `group` and `order`, ALL is a lone `Star`."""

    items: tuple[Aliased | Star, ...] = (Star(),)
    source: "Expression | None" = None
    where: "Expression | None" = None
    group: tuple["Expression", ...] = ()
    having: "Expression | None" = None
    order: tuple[Order, ...] = ()
    limit: "Expression | None" = None
    offset: "Expression | None" = None
    distinct: bool = False
    qualify: "Expression | None" = None
    named: tuple[Aliased, ...] = ()
    """The named queries of the WITH clause."""
    as_text: Callable[[], QueryText] | None = field(default=None, compare=False, repr=False)
    """The same query for DuckDB, in case the binder finds that it needs that."""


@dataclass(frozen=True)
class Describe:
    """A statement, or in brackets a table."""

    source: "Expression"


@dataclass(frozen=True)
class Values:
    rows: tuple[tuple["Expression", ...], ...]


@dataclass(frozen=True)
class AttributeSpec:
    """`type` is one of the storage engine's type names."""

    name: str
    type: str
    default: float | None = None
    not_null: bool = False


@dataclass(frozen=True)
class DimensionSpec:
    """Both ends are inclusive. `high` is `None` for `*`, and `chunk` where it is left to the database."""

    name: str
    low: int
    high: int | None
    chunk: int | None = None


@dataclass(frozen=True)
class SchemaLiteral:
    attributes: tuple[AttributeSpec, ...]
    dimensions: tuple[DimensionSpec, ...]


Expression = (
    Literal | Parameter | Reference | List | Dictionary | Subscript | Call | SchemaLiteral
    | Cast | Star | Aliased | Order | Join | Select | Values | QueryText | Describe
)  # fmt: skip
Options = Mapping[str, Expression]


@dataclass(frozen=True)
class Query:
    """A SELECT, or an operator call alone."""

    source: Expression
    text: str = field(default="", compare=False, repr=False)
    """The query as it was typed, which a model that is fitted to its result records."""


@dataclass(frozen=True)
class Create:
    """`CREATE ARRAY` or `CREATE MODEL`. An array's source may be a `SchemaLiteral`, which leaves it empty."""

    kind: str
    name: Name
    source: Expression
    options: Options = field(default_factory=dict)
    replace: bool = False
    if_not_exists: bool = False
    text: str = field(default="", compare=False, repr=False)
    """A model's source, as the text of a query."""


@dataclass(frozen=True)
class Refresh:
    name: Name


@dataclass(frozen=True)
class CreateTable:
    """It has either a `source` or `columns`, which are pairs of a name and a type."""

    name: Name
    source: Expression | None
    columns: tuple[tuple[str, str], ...] = ()
    replace: bool = False
    if_not_exists: bool = False


@dataclass(frozen=True)
class CreateView:
    name: Name
    text: str
    """The query as it was typed."""
    replace: bool = False
    if_not_exists: bool = False


@dataclass(frozen=True)
class CopyFrom:
    name: Name
    path: Expression
    options: Options = field(default_factory=dict)


@dataclass(frozen=True)
class CopyTo:
    source: Expression
    path: Expression
    options: Options = field(default_factory=dict)


@dataclass(frozen=True)
class Insert:
    name: Name
    source: Expression
    columns: tuple[Name, ...] = ()
    on_conflict: "OnConflict | None" = None


@dataclass(frozen=True)
class OnConflict:
    """What an INSERT does with a cell that exists. Without `assignments` it leaves that cell as it is."""

    keys: tuple[Name, ...]
    assignments: tuple[Aliased, ...]
    where: Expression | None = None


@dataclass(frozen=True)
class Put:
    """AFL's `insert` or, if it `clears` the array first, `store`."""

    name: Name
    source: Expression
    clears: bool


@dataclass(frozen=True)
class Update:
    """An UPDATE or, if there are no `assignments`, a DELETE."""

    name: Name
    assignments: tuple[Aliased, ...]
    where: Expression | None = None
    alias: Name | None = None
    as_text: Callable[[Expression, Sequence[str], Sequence[int]], QueryText] | None = field(
        default=None, compare=False, repr=False
    )
    """Given the target's rows, the query for some of their columns and some assignments' values where they change."""


@dataclass(frozen=True)
class Rename:
    """Renames an array or a model or, with `column`, one of its dimensions, labels or attributes."""

    name: Name
    to: Name
    column: Name | None = None


@dataclass(frozen=True)
class SetLabels:
    """Sets labels, or drops them if there are no `values`.

    Without a name in `labels`, they are the dimension's own labels.
    """

    name: Name
    dimension: Name
    labels: Name | None
    values: Expression | None
    keyed: bool = False
    """Whether `values` is a table, whose rows are matched by the column that has the dimension's name."""


@dataclass(frozen=True)
class SetMetadata:
    name: Name
    entries: Options


@dataclass(frozen=True)
class Restore:
    name: Name
    version: Expression


@dataclass(frozen=True)
class Drop:
    kind: str
    name: Name
    if_exists: bool = False


@dataclass(frozen=True)
class Set:
    name: str
    value: Expression


@dataclass(frozen=True)
class Show:
    """`subject` is "settings", what `list` takes, or "versions" or "metadata" with the `name` that follows OF."""

    subject: str
    name: Name | None = None


@dataclass(frozen=True)
class Vacuum:
    name: Name | None = None
    keep: Expression | None = None


@dataclass(frozen=True)
class TransactionControl:
    action: str
    """It is "begin", "commit" or "rollback"."""


Planned = Query | Create | CreateTable | CopyFrom | CopyTo | Insert | Put | Update | Refresh


@dataclass(frozen=True)
class Explain:
    statement: Planned
    analyze: bool = False


Statement = (
    Planned
    | TransactionControl
    | CreateView
    | Rename
    | SetLabels
    | SetMetadata
    | Restore
    | Drop
    | Set
    | Show
    | Describe
    | Vacuum
    | Explain
)


def children(node: Any) -> list[Any]:
    """Return the values inside a node, a tuple of nodes or a set of options, in order."""
    if isinstance(node, dict) or is_dataclass(node):
        return list((node if isinstance(node, dict) else vars(node)).values())
    return list(node) if isinstance(node, tuple) else []
