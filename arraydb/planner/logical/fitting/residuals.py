"""The nodes for RESIDUALS and OUTLIERS: what a model leaves unexplained, cell by cell and slice by slice."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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


@dataclass(frozen=True, eq=False)
class SampleSums:
    """The sum of the squared residuals in each sample, and their number."""

    residuals: Residuals
    samples: Modes
    totals: Plan = field(compare=False)
    """See `binder/tensor_operators/statistics.py`."""


@node
class Outliers(Plan):
    judged: SampleSums
    model: ModelPlan
    """The model as it was trained. The residuals of new samples are those of their projection onto it."""
    samples: Modes
    """For each mode of the judged samples, that model's mode."""
    training: SampleSums | None
    """The samples whose residuals show what is usual."""

    picture = "outliers"

    def __post_init__(self) -> None:
        residuals, names = self.judged.residuals, Names()
        dimensions = [residuals.schema.dimensions[mode] for mode in self.judged.samples]
        for each in dimensions:
            names.free(each.name)
        attributes = [Attribute(names.free(x)) for x in ("leverage", "residual", "leverage_limit", "residual_limit")]
        schema = plan_schema(list(map(names.labelled, dimensions)), attributes)
        inputs = [residuals, *([self.training.residuals] if self.training and self.are_new else ())]
        self.derive(inputs=inputs, name=f"OUTLIERS({self.model.name}, {residuals.source.name})", schema=schema)
        self.derive(outline=Outline(schema.shape, ["float64"] * 4, [False] * 4, schema.cells, True))

    @property
    def are_new(self) -> bool:
        return self.judged is not self.training
