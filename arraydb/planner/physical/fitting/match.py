"""Running MATCH and SPLIT_HALF."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run

from ....models.cp.match import best_pairs
from ....models.family import ModelValue
from ...logical.fitting.match import MatchComponents
from ...logical.fitting.models import GivenModel, ModelPlan
from ..plans import runs
from .loadings import filled_table
from .models import PhysicalFits, open_model


@runs(MatchComponents)
class MatchComponentsPlan(PhysicalFits[MatchComponents]):
    def __init__(self, node: MatchComponents) -> None:
        super().__init__(node)
        self._values: list[list[ModelValue]] = []

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        self._values = self._values or [[_light_copy(each, run) for each in pair] for pair in self.node.pairs]
        tables = [best_pairs(first, second, self.node.compared, run) for first, second in self._values]
        for split, table in enumerate(tables):
            table["split"] = np.full(len(table["congruence"]), split)
        yield filled_table(self.node, (np.concatenate([each[name] for each in tables]) for name in self.node.columns))

    def models(self) -> dict[int, list[ModelPlan]]:
        return {split: [GivenModel(each) for each in pair] for split, pair in enumerate(self._values)}

    def explain(self) -> list[str]:
        return [f"Match components over {', '.join(each.name for each in self.node.compared)}"]


def _light_copy(model: ModelPlan, run: Run) -> ModelValue:
    """Each model is released before the next is opened, since a fit may need all the memory."""
    with open_model(model, run.aside()) as value:
        return replace(value, holes=None).lasting(run)
