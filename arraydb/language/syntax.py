"""The syntax tree. It says what was written; the binder says what it means."""

from collections.abc import Mapping
from dataclasses import dataclass, field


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
    """`x`, `x@3`, `m.weights` or `m@2.weights`. Inside a formula, a dimension."""

    name: Name
    version: "Expression | None" = None
    part: Name | None = None


@dataclass(frozen=True)
class List:
    items: tuple["Expression", ...]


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


@dataclass(frozen=True)
class AttributeSpec:
    """`type` is one of the storage engine's type names."""

    name: str
    type: str
    default: float | None = None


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


Expression = Literal | Parameter | Reference | List | Subscript | Call | SchemaLiteral
Options = Mapping[str, Expression]


@dataclass(frozen=True)
class Query:
    """`SELECT * FROM source`, `FROM source`, or an operator call alone."""

    source: Expression


@dataclass(frozen=True)
class Create:
    """`CREATE ARRAY` or `CREATE MODEL`. An array's source may be a `SchemaLiteral`, which leaves it empty."""

    kind: str
    name: Name
    source: Expression
    options: Options = field(default_factory=dict)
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
    """`subject` is "arrays", "models", "settings", or "versions" with the `name` that follows OF."""

    subject: str
    name: Name | None = None


@dataclass(frozen=True)
class Describe:
    source: Expression


@dataclass(frozen=True)
class Vacuum:
    pass


@dataclass(frozen=True)
class Explain:
    statement: "Query | Create | CopyFrom | CopyTo"
    analyze: bool = False


Statement = Query | Create | CopyFrom | CopyTo | Drop | Set | Show | Describe | Vacuum | Explain
