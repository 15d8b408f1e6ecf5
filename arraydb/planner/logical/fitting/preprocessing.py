"""The nodes for CENTER and SCALE, after Bro and Smilde (2003). Each knows its steps, so that a model can undo them."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

from arraydb_operators.arrays.chunked import Modes, float_type
from arraydb_operators.relational.cell_array import Outline
from arraydb_operators.relational.joins.centre_and_scale import OFFSET, SCALE, Adjustment
from arraydb_storage import Attribute
from arraydb_storage.schema.values import Values

from ....metadata import in_units_of
from ....models.family import Recipe
from ....schemas import derived_schema, plan_schema
from ..plans import Plan, node
from ..scans import Renamed, Slice
from .models import ModelPlan

_UNITS_BEFORE_SCALING = "units_before_scaling"


class WithSteps(Plan):
    """An array that knows the steps that made it from raw values."""

    recipe: Recipe


class Preprocessed(WithSteps):
    source: Plan
    fills_empty_cells: bool
    """Whether empty cells come to differ from each other, and so become present."""

    def _describe(self, own: Recipe) -> None:
        """Derive the result's schema from the steps that this node adds."""
        source, attribute, recipe = self.source, self.source.attribute, (*recipe_of(self.source), *own)
        keeps_zeros = attribute.default == 0 and all(kind == SCALE for kind, _ in own)
        fills = not (source.outline.full or attribute.default is None or keeps_zeros)
        type, population = float_type(source.dtype).name, source.schema.cells if fills else source.outline.population
        outline = Outline(source.shape, [type], [False], population, fills or source.outline.full)
        metadata = in_units_of(attribute)
        if any(kind == SCALE for kind, _ in recipe):
            metadata = {_UNITS_BEFORE_SCALING: units} if (units := raw_units(source)) else {}
        schema = plan_schema(
            derived_schema(source.schema.dimensions, type, attribute.name).dimensions,
            [Attribute(attribute.name, type, 0 if keeps_zeros else None, metadata, attribute.labels)],
            population if outline.sparse else None,
        )
        self.derive(recipe=recipe, fills_empty_cells=fills, outline=outline, schema=schema)


@node
class Standardise(Preprocessed):
    """Centre or scale by a statistic of the source itself, which has a value for each position of `modes`."""

    source: Plan
    kind: str
    modes: Modes
    sums: Plan = field(compare=False)
    """The aggregates that the statistic comes from; see `binder/tensor_operators/statistics.py`."""

    def __post_init__(self) -> None:
        self.derive(inputs=[self.source], name=f"{'CENTER' if self.kind == OFFSET else 'SCALE'}({self.source.name})")
        self._describe(((self.kind, self.modes),))


@node
class LikeModel(Preprocessed):
    """Apply a model's offsets and scales. Mode n of the source is its mode `modes[n]`, at its positions `rows[n]`."""

    source: Plan
    model: ModelPlan
    modes: Modes
    rows: Sequence[Values]

    def __post_init__(self) -> None:
        self.derive(inputs=[self.source, self.model], name=self.source.name)
        self._describe(tuple((kind, tuple(map(self.modes.index, own))) for kind, own in self.model.outline.recipe))


@node
class Settled(WithSteps):
    """A preprocessed array that has been computed, with the steps that led to it."""

    source: Plan
    steps: Sequence[Adjustment] = field(compare=False)

    origin = True

    def __post_init__(self) -> None:
        source, recipe = self.source, tuple((step.kind, step.modes) for step in self.steps)
        self.derive(inputs=[source], name=source.name, schema=source.schema, outline=source.outline)
        self.derive(computed=source.computed, recipe=recipe)


def raw_units(plan: Plan) -> Any:
    """The units that an array's values had before they were preprocessed."""
    is_scaled = any(kind == SCALE for kind, _ in recipe_of(plan))
    return (plan.attribute.metadata or {}).get(_UNITS_BEFORE_SCALING if is_scaled else "units")


def recipe_of(plan: Plan) -> Recipe:
    """The preprocessing that led to an array. It is remembered through slices and changes of names."""
    if isinstance(plan, Slice):
        left = [mode for mode, span in enumerate(plan.selection) if isinstance(span, range)]
        return tuple((kind, tuple(left.index(m) for m in modes if m in left)) for kind, modes in recipe_of(plan.source))
    if isinstance(plan, WithSteps):
        return plan.recipe
    return recipe_of(plan.source) if isinstance(plan, Renamed) else ()
