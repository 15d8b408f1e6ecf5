"""The nodes for SCORES, and for the projection of new samples onto a model."""

from collections.abc import Sequence
from dataclasses import replace

from arraydb_operators.arrays.chunked import Modes
from arraydb_storage import Dimension
from arraydb_storage.schema.values import Values

from ....schemas import COMPONENT, derived_schema
from ..plans import Plan, node
from .fits import CellWeights
from .models import ModelPlan
from .preprocessing import recipe_of


@node
class Projection(ModelPlan):
    """A model with the samples of `source` in place of its own.

    Mode n of the source is the model's mode `modes[n]`, at its positions `rows[n]`.
    """

    model: ModelPlan
    source: Plan
    modes: Modes
    rows: Sequence[Values]
    samples: Modes
    """The source's modes along which the samples lie."""
    weights: CellWeights | None

    def __post_init__(self) -> None:
        known, ours = self.model.outline, self.modes.index
        outline = replace(
            known,
            family=known.family.with_roles(known.family.moved_roles(self.modes)),
            dimensions=tuple(self.source.schema.dimensions),
            recipe=recipe_of(self.source),
            nonnegative=tuple(map(ours, known.nonnegative)),
        )
        inputs = [self.model, self.source, *([self.weights.plan] if self.weights else ())]
        self.derive(name=self.model.name, inputs=inputs, outline=outline)


@node
class ModelWeights(Plan):
    """The weights that a model was fitted with, under other names for their dimensions."""

    model: ModelPlan
    names: Sequence[str]

    def __post_init__(self) -> None:
        outline = self.model.outline
        pairs = zip(outline.weight_modes or (), self.names, strict=True)
        schema = derived_schema([replace(outline.dimensions[mode], name=name) for mode, name in pairs], float)
        self.derive(name=f"the weights of {self.model.name}", inputs=[self.model], schema=schema)


@node
class Scores(Plan):
    name: str
    model: ModelPlan
    samples: Modes
    dimensions: Sequence[Dimension]
    """Those of the samples."""
    rank: int
    peaks: tuple[ModelPlan, Modes] | None = None
    """The model by whose factors' maxima the scores are multiplied, and the modes of those factors."""

    picture = "scores"

    def __post_init__(self) -> None:
        schema = derived_schema([*self.dimensions, Dimension(COMPONENT, self.rank)], float)
        self.derive(inputs=[self.model], schema=schema)
