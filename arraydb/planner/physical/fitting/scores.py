"""Running SCORES, and projecting new samples onto a model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.fitting.projection import NewSamples
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.weights import Weights

from ....models.family import EarlierModel, ModelValue
from ...logical.fitting.scores import ModelWeights, Projection, Scores
from ..plans import PhysicalArray, physical, runs
from .models import PhysicalModel, open_model
from .preprocessing import with_steps


@runs(Projection)
class ProjectionPlan(PhysicalModel[Projection]):
    _value: ModelValue | None = None

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        self._value = self._value or self._projected(run)
        yield self._value

    def _projected(self, run: Run) -> ModelValue:
        node, outline, weights = self.node, self.node.outline, None
        with ExitStack() as held:
            value = held.enter_context(open_model(node.model, run.aside()))
            cells, steps = held.enter_context(with_steps(node.source, run))
            if node.weights:
                given = held.enter_context(physical(node.weights.plan).open(run))
                weights = Weights(given, node.weights.modes, cells.shape).everywhere
            new = NewSamples(AttributeArray(cells, node.source.attribute.default), weights)
            trained = EarlierModel(value.numbers.astype(float), node.modes, node.rows)
            numbers = outline.family.project(trained, new, node.samples, outline.nonnegative, run)
            kept = tuple(step.lasting(run) for step in steps)
            return ModelValue(outline.family, numbers, outline.dimensions, value.record, None, kept)

    def explain(self) -> list[str]:
        return [f"Project {self.node.source.name} onto {self.node.model.name}", "one pass, for each sample's equations"]


@runs(ModelWeights)
class ModelWeightsPlan(PhysicalArray[ModelWeights]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with open_model(self.node.model, run.aside()) as value:
            assert value.cell_weights
            yield value.cell_weights.tensor

    def explain(self) -> list[str]:
        return ["The model's weights"]


@runs(Scores)
class ScoresPlan(PhysicalArray[Scores]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        node = self.node
        with open_model(node.model, run) as value:
            scores = value.family.scores(value, node.samples).astype(float)
            own = [np.fmax.reduce(each, 1) for each in value.factors.values() if each.ndim > 2]
        if node.peaks:
            with open_model(node.peaks[0], run.aside()) as trained:
                shared = [np.fmax.reduce(trained.factors[mode]) for mode in node.peaks[1]]
            for peaks in (*own, *(each for each in shared if each.ndim == 1)):
                scores *= peaks
        yield MemoryArray(scores)

    def explain(self) -> list[str]:
        return ["Scores" + ", times the maxima of the other modes" * bool(self.node.peaks)]
