"""The interface of the statement's `Binder`, which the code for clauses and operators uses without importing it."""

from typing import Any, Protocol

from ...language import syntax
from ...runtime.engine import Engine
from ..logical.plans import Plan, Relation


class BinderProtocol(Protocol):
    engine: Engine

    def value(self, expression: syntax.Expression) -> Any: ...

    def scalar(self, expression: syntax.Expression) -> Any: ...

    def relation(self, expression: syntax.Expression) -> Relation: ...

    def array(self, expression: syntax.Expression) -> Plan: ...

    def options(self, options: syntax.Options) -> dict[str, Any]: ...
