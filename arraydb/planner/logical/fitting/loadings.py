"""The node for LOADINGS: a model's factors as one table."""

from collections.abc import Mapping

import numpy as np

from arraydb_operators.relational.tables.table import MemoryTable
from arraydb_storage import Block, Vector
from arraydb_storage.schema.types import DTYPES, Type

from ....models.loadings import loadings_columns
from ..plans import TablePlan, node
from .models import ModelPlan


def table_with(types: Mapping[str, Type]) -> MemoryTable:
    """A table with these columns and no rows."""
    vectors = {number: Vector(np.empty(0, DTYPES[type])) for number, type in enumerate(types.values())}
    return MemoryTable(list(types.values()), Block((0,), vectors))


@node
class Loadings(TablePlan):
    model: ModelPlan
    original: bool = False

    def __post_init__(self) -> None:
        types, name = loadings_columns(self.model.outline), f"LOADINGS({self.model.name})"
        self.derive(name=name, inputs=[self.model], columns=tuple(types), outline=table_with(types))
