"""The plan that fits a model again, and gives it the order and the signs of the model that it replaces."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from arraydb_operators.runtime.run import Run

from ....models.family import EarlierModel, ModelValue
from ...logical.fitting.refresh import RefreshedModel
from ..plans import runs
from .models import PhysicalModel, open_model

_SUSPECT_GROWTH, _NEGLIGIBLE = 1.1, 1e-5
"""If the relative error grows by this factor, the data has changed so much that the old model may be a poor start."""


@runs(RefreshedModel)
class RefreshedModelPlan(PhysicalModel[RefreshedModel]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        node, fit = self.node, self.node.fit
        assert node.earlier.model
        with ExitStack() as held:
            value = held.enter_context(open_model(fit, run))
            with open_model(node.earlier.model, run.aside()) as old:
                earlier = EarlierModel(old.numbers.astype(float), node.earlier.modes, node.earlier.rows, old.record)
            if node.fresh and 1 - value.record["fit"] > _SUSPECT_GROWTH * (1 - earlier.record["fit"]) + _NEGLIGIBLE:
                other = held.enter_context(open_model(node.fresh, run.aside()))
                value = other if _loss(other.record) < _loss(value.record) else value
                run.stats |= {name: value.record[name] for name in ("iterations", "converged", "fit")}
            # Fixed factors have already decided the order and the signs.
            numbers = value.numbers
            numbers = numbers if fit.problem.constraints.fixed else value.family.aligned(numbers, earlier, fit.problem)
            yield replace(value, numbers=numbers, record={**value.record, **node.record})

    def explain(self) -> list[str]:
        node = self.node
        assert node.earlier.model
        return [
            f"Refresh {node.earlier.model.name}, {'from its own factors' if node.fit.start else 'by a fresh fit'}",
            *(["if the error grows by a tenth: a fresh fit too, and the better is kept"] if node.fresh else []),
        ]


def _loss(record: Mapping[str, Any]) -> float:
    return float(record.get("objective", -record["fit"]))
