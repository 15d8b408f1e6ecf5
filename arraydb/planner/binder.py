"""The binder gives an expression its value: a plan, a number, a text or a list of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from arraydb_operators.array.build import Built
from arraydb_storage import Attribute, Dimension, QueryError, Schema, Store
from arraydb_storage.errors import suggest
from arraydb_storage.grid import automatic_chunks

from ..language import syntax
from ..options import is_whole, shown
from .formulas import FUNCTIONS, compile_formula
from .models import StoredModel
from .names import Parameters, stored_name, stored_step
from .operands import as_array, matching
from .operators import apply, blame, find_operator
from .plans import Given, Plan, Scan, Step
from .rewrites import sliced
from .settings import Settings


@dataclass
class Binder:
    """Binds one statement. Each stored name means one version throughout it."""

    store: Store
    settings: Settings
    parameters: Parameters
    draw_seed: Callable[[], int]
    _steps: dict[tuple[str, int | None], Scan | StoredModel] = field(default_factory=dict)

    def value(self, expression: syntax.Expression | syntax.Range | None) -> Any:
        match expression:
            case None:
                return None
            case syntax.Literal(value):
                return value
            case syntax.Parameter(key):
                return self._parameter(key)
            case syntax.List(items):
                return [self.value(item) for item in items]
            case syntax.Range(start, stop, step):
                return slice(self.value(start), self.value(stop), self.value(step))
            case syntax.Subscript(source, items):
                return sliced(self.array(source), tuple(map(self.value, items)))
            case syntax.Reference():
                return self._reference(expression)
            case syntax.SchemaLiteral():
                return _schema(expression)
            case syntax.Call("build", arguments, options):
                with blame("build"):
                    return self._build(arguments, options)
            case syntax.Call(name, _, _) if name in FUNCTIONS:
                with np.errstate(all="ignore"):
                    return self._formula(expression, Schema.of(()))(()).item()
            case syntax.Call(name, arguments, options):
                find_operator(name)
                return apply(name, [self.value(each) for each in arguments], self.options(options), self.settings)

    def array(self, expression: syntax.Expression) -> Plan:
        name = f"${expression.key}" if isinstance(expression, syntax.Parameter) else "the array"
        return as_array(self.value(expression), name)

    def options(self, options: syntax.Options) -> dict[str, Any]:
        return {name: self.value(value) for name, value in options.items()}

    def _parameter(self, key: str | int) -> Any:
        given = self.parameters
        if isinstance(key, int):
            if isinstance(given, Mapping) or not 0 <= key < len(given):
                raise QueryError(f"parameter {key + 1} has no value; pass a list with one value for each ?")
            return given[key]
        names = [str(name) for name in given] if isinstance(given, Mapping) else []
        if not isinstance(given, Mapping) or not (found := matching(key, names)):
            raise QueryError(f"the parameter ${key} has no value{suggest(key, names)}")
        return given[found[0]]

    def _reference(self, reference: syntax.Reference) -> Step:
        number = self.value(reference.version)
        if reference.version is not None and not is_whole(number):
            raise QueryError(f"a version is a whole number, not {shown(number)}")
        key = (
            stored_name(self.store, reference.name.text, reference.name.quoted),
            None if number is None else int(number),
        )
        if key not in self._steps:
            self._steps[key] = stored_step(self.store.snapshot(*key))
        step = self._steps[key]
        if reference.part is None:
            return step
        if not isinstance(step, StoredModel):
            raise QueryError(f"{step.name} is an array, and only a model has parts such as '{reference.part.text}'")
        return step.part(reference.part.text)

    def _build(self, arguments: Sequence[syntax.Expression], options: syntax.Options) -> Plan:
        if len(arguments) != 2 or options:
            raise QueryError("it takes a schema and a formula, such as build(<v: double> [i=0:9], i * i)")
        like = self.value(arguments[0])
        schema = like if isinstance(like, Schema) else as_array(like).schema
        if any(dimension.unbounded for dimension in schema.dimensions):
            raise QueryError("every dimension needs an upper bound")
        array = Built(schema.shape, schema.attributes[0].dtype, self._formula(arguments[1], schema))
        return Given(array, "build(...)", schema)

    def _formula(self, expression: syntax.Expression, schema: Schema) -> Callable[[Any], Any]:
        return compile_formula(expression, schema, self.value, self.draw_seed)


def _schema(literal: syntax.SchemaLiteral) -> Schema:
    if len(literal.attributes) != 1:
        raise QueryError(f"an array has one attribute; {len(literal.attributes)} are not supported")
    dimensions = []
    for each in literal.dimensions:
        if each.high is not None and each.high < each.low - 1:
            raise QueryError(f"dimension '{each.name}' ends at {each.high}, before its start at {each.low}")
        length = 0 if each.high is None else each.high - each.low + 1
        dimensions.append(Dimension(each.name, length, each.low, each.high is None))
    automatic = automatic_chunks([None if each.unbounded else each.length for each in dimensions])
    chunks = tuple(
        side if each.chunk is None else each.chunk for each, side in zip(literal.dimensions, automatic, strict=True)
    )
    return Schema(tuple(dimensions), tuple(Attribute(**vars(each)) for each in literal.attributes), chunks)
