"""The nodes for RESIDUALS and OUTLIERS: what a model leaves unexplained, cell by cell and slice by slice."""

from collections.abc import Sequence
from dataclasses import field, replace

from arraydb_operators.arrays.chunked import Modes, float_type
from arraydb_operators.relational.cell_array import Outline
from arraydb_storage import Attribute
from arraydb_storage.schema.values import Values

from ....metadata import in_units_of
from ....schemas import Names, derived_schema, plan_schema
from ..plans import Plan, node
from .models import ModelPlan


@node
class Residuals(Plan):
    """Mode n of the source is the model's mode `modes[n]`, at the model's positions `rows[n]`."""

    model: ModelPlan
    source: Plan
    modes: Modes
    rows: Sequence[Values]
    as_fitted: bool
    """Whether the result is in the units of the fit, instead of those of the source."""

    def __post_init__(self) -> None:
        source, attribute, fills = self.source, self.source.attribute, self.fills_empty_cells
        dtype = float if self.as_fitted else float_type(source.dtype)
        like = derived_schema(source.schema.dimensions, dtype, attribute.name)
        population = like.cells if fills else source.outline.population
        outline = Outline(like.shape, [like.attributes[0].type], [False], population, fills or source.outline.full)
        metadata = None if self.as_fitted else in_units_of(attribute)
        described = replace(like.attributes[0], metadata=metadata, labels=attribute.labels)
        schema = plan_schema(like.dimensions, [described], population if outline.sparse else None)
        name = f"RESIDUALS({self.model.name}, {source.name})"
        self.derive(inputs=[source, self.model], name=name, outline=outline, schema=schema)

    @property
    def fills_empty_cells(self) -> bool:
        return self.source.attribute.default is not None and not self.source.outline.full


@node
class Outliers(Plan):
    residuals: Residuals
    mode: int
    sums: Plan = field(compare=False)
    """The sum of the squared residuals in each slice; see `binder/tensor_operators/statistics.py`."""

    def __post_init__(self) -> None:
        residuals, names, dimension = self.residuals, Names(), self.residuals.schema.dimensions[self.mode]
        names.free(dimension.name)
        attributes = [Attribute(names.free(name)) for name in ("leverage", "residual")]
        schema = plan_schema([names.labelled(dimension)], attributes)
        self.derive(inputs=[residuals], name=f"OUTLIERS({residuals.model.name}, {residuals.source.name})")
        self.derive(schema=schema, outline=Outline(schema.shape, ["float64"] * 2, [False] * 2, dimension.length, True))
