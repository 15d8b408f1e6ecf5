"""Converting a new value to the type of the attribute or the column that will hold it."""

from contextlib import suppress
from decimal import Decimal

import numpy as np

from arraydb_operators.expressions.casts import cast, each_distinct, exactly, is_gregorian, refusing, strict
from arraydb_operators.expressions.nodes import Expression, may_be_null
from arraydb_operators.expressions.zones import to_local
from arraydb_operators.kernels.fillers import filler
from arraydb_storage.schema.types import DTYPES, NUMBERS, Type
from arraydb_storage.schema.values import Values

from ...language import syntax
from ...planner.binder.binder_protocol import BinderProtocol
from ...planner.binder.sql.scope import Scope
from ...planner.logical.plans import Relation


def inserted_rows(binder: BinderProtocol, statement: syntax.Insert, target: Relation) -> Relation:
    """In VALUES, a number that goes into a column of text becomes text. Otherwise '007' beside 8 would become 7."""
    if not isinstance(source := statement.source, syntax.Values):
        return binder.relation(source)
    texts = {each.name.casefold() for each in Scope.of(target).fields if each.expression.type == "text"}
    names = [each.text for each in statement.columns] or target.columns
    places = {number for number, name in enumerate(names) if name.casefold() in texts}

    def as_text(node: syntax.Expression) -> syntax.Expression:
        return node if isinstance(node, syntax.Literal) and isinstance(node.value, str) else syntax.Cast(node, "text")

    rows = (
        tuple(as_text(each) if number in places else each for number, each in enumerate(row)) for row in source.rows
    )
    return binder.relation(syntax.Values(tuple(rows)) if places else source)


def _has_fraction(text: str) -> bool:
    with suppress(ArithmeticError):
        return Decimal(text) % 1 != 0
    return False


def as_stored(value: Expression, type: Type, name: str) -> Expression:
    """Cast `value` for the attribute or column `name`. A value that the type cannot hold is an error."""
    source, purpose = value.type, f", as '{name}' needs"
    if source == "text" and type == "date":  # A cast would drop a time of day.
        return as_stored(cast(value, "timestamp"), type, name)
    if source == "text" and type.startswith(("int", "uint")) and type in NUMBERS:
        value = refusing(value, each_distinct(_has_fraction, "bool"), type, purpose)
    if source in NUMBERS and type not in (*NUMBERS, "text") and may_be_null(value):
        # A column of nothing but NULL comes as numbers from VALUES, a SELECT or a CSV file.
        nulls = refusing(value, lambda values: np.ones(values.shape, bool), type, purpose)
        return strict("cast", type, lambda values: filler(values.shape, type), nulls)
    if is_gregorian(source) and is_gregorian(type) and not np.can_cast(DTYPES[source], DTYPES[type]):

        def is_finer(times: Values) -> Values:
            local = to_local(times, source)
            return np.asarray(local.astype(DTYPES[type]) != local)

        value = refusing(value, is_finer, type, purpose)
    return exactly(value, type, purpose)
