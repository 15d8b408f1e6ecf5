"""The nodes for INTERP."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from arraydb_operators.arrays.chunked import float_type
from arraydb_operators.relational.interpolation.resampled import Neighbours
from arraydb_storage import Attribute, Dimension, Schema
from arraydb_storage.schema.values import Values

from ...schemas import plan_schema
from .plans import Plan, node


def _schema(source: Plan, dimensions: Sequence[Dimension]) -> Schema:
    own = source.attribute
    attribute = Attribute(own.name, float_type(source.dtype).name, None, own.metadata, own.labels)
    return plan_schema([replace(each, unbounded=False) for each in dimensions], [attribute])


@node
class Resample(Plan):
    source: Plan
    dimensions: Sequence[Dimension]
    neighbours: Mapping[int, Neighbours]

    def __post_init__(self) -> None:
        source = self.source
        self.derive(inputs=[source], name=f"INTERP({source.name})", metadata=source.metadata)
        self.derive(schema=_schema(source, self.dimensions))


@node
class FillHoles(Plan):
    source: Plan
    mode: int
    places: Values
    is_nearest: bool

    def __post_init__(self) -> None:
        source = self.source
        self.derive(inputs=[source], name=f"INTERP({source.name})", metadata=source.metadata)
        self.derive(schema=_schema(source, source.schema.dimensions))
