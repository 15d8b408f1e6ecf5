"""The node for RECONSTRUCT: the array that a model describes."""

from collections.abc import Mapping
from dataclasses import replace

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.relational.cell_array import Outline
from arraydb_operators.relational.joins.centre_and_scale import SCALE
from arraydb_storage import Schema

from ....schemas import derived_schema, plan_schema
from ..plans import Plan, node
from ..products import Operand
from .models import ModelPlan

FactorChange = Operand | range | int
"""A product with one factor, or a selection of its rows."""


@node
class Reconstruct(Plan):
    model: ModelPlan
    fill: bool
    original: bool
    changes: tuple[tuple[int, FactorChange], ...] = ()
    """What a rule has moved onto the factors, by the model's mode."""
    replaces: Plan | None = None
    """The slice or product that the changes stand for."""

    def __post_init__(self) -> None:
        model, like = self.model, self.replaces
        self.derive(inputs=[model, *(change.plan for _, change in self.changes if isinstance(change, Operand))])
        self.derive(
            name=like.name if like else f"RECONSTRUCT({model.name})", schema=like.schema if like else self._whole
        )
        if self.is_sparse:
            listed, schema = model.outline.listed, self.schema
            outline = Outline(self.shape, [self.attribute.type], [False], listed or 0, False)
            self.derive(outline=outline, schema=plan_schema(schema.dimensions, schema.attributes, listed))

    @property
    def _whole(self) -> Schema:
        model = self.model.outline
        schema = derived_schema(model.dimensions, model.dtype)
        if not model.units or (not self.original and any(kind == SCALE for kind, _ in model.recipe)):
            return schema
        return replace(schema, attributes=(replace(schema.attributes[0], metadata={"units": model.units}),))

    @property
    def undoes_preprocessing(self) -> bool:
        return self.original and bool(self.model.outline.recipe)

    @property
    def keeps_holes(self) -> bool:
        return self.model.outline.has_holes and not self.fill

    @property
    def is_sparse(self) -> bool:
        return self.keeps_holes and self.model.outline.listed is not None

    @property
    def is_multilinear(self) -> bool:
        """Whether the factors alone decide the values, as far as is known before the model is opened."""
        model = self.model.outline
        return (
            model.family.is_multilinear and model.loss.is_linear and not (self.undoes_preprocessing or self.keeps_holes)
        )

    @property
    def kept_modes(self) -> Modes:
        dropped = [mode for mode, each in self.changes if isinstance(each, int) or getattr(each, "drops", False)]
        return other_modes(len(self.model.outline.dimensions), dropped)

    def with_changes(self, changes: Mapping[int, FactorChange], replaces: Plan) -> "Reconstruct":
        """The keys of `changes` count the modes that are left."""
        more = ((self.kept_modes[at], change) for at, change in changes.items())
        return self.changed(changes=(*self.changes, *more), replaces=replaces)
