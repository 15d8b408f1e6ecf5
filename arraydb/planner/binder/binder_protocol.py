"""The interface of the statement's `Binder`, which the code for clauses and operators uses without importing it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Protocol

from arraydb_operators.expressions.nodes import Expression

from ...language import syntax
from ...runtime.engine import Engine
from ..logical.plans import Plan, Relation
from .names import Parameters


class BinderProtocol(Protocol):
    engine: Engine
    outer_names: frozenset[str]
    now: datetime

    def value(self, expression: syntax.Expression) -> Any: ...

    def scalar(self, expression: syntax.Expression) -> Any: ...

    def relation(self, expression: syntax.Expression) -> Relation: ...

    def source(self, expression: syntax.Expression) -> Relation: ...

    def naming(self, name: syntax.Name, value: Any, columns: Sequence[syntax.Name] = ()) -> "BinderProtocol": ...

    def for_subquery(self, parameters: Parameters) -> "BinderProtocol": ...

    def inside(self, names: Iterable[str]) -> "BinderProtocol": ...

    def duckdb_function(self, name: str, operands: Sequence[Expression]) -> Expression: ...

    def array(self, expression: syntax.Expression) -> Plan: ...

    def options(self, options: syntax.Options) -> dict[str, Any]: ...
