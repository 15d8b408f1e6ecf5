"""Running JACKKNIFE."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

import numpy as np

from arraydb_operators.cp.model import CpModel
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_storage.schema.values import Values

from ....models.cp.jackknife import interval_columns, standard_errors
from ....models.family import ModelValue
from ...logical.fitting.jackknife import Jackknife
from ...logical.fitting.models import GivenModel, ModelPlan
from ..plans import physical, runs
from .fits import FitModelPlan
from .loadings import filled_table
from .models import PhysicalFits, open_model


@runs(Jackknife)
class JackknifePlan(PhysicalFits[Jackknife]):
    _found: tuple[ModelValue, dict[str, Values]] | None = None

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        self._found = self._found or self._compute(run)
        yield filled_table(self.node, self._found[1].values())

    def _compute(self, run: Run) -> tuple[ModelValue, dict[str, Values]]:
        node, refit = self.node, cast(FitModelPlan, physical(self.node.refit))
        with open_model(node.model, run.aside()) as opened:
            value = replace(opened, holes=None).lasting(run)
        model: CpModel = value.family.rearranged(value.numbers.astype(float), node.modes, node.rows)
        with refit.prepared(run) as source:
            context = refit.context_for(source.array, refit.context, run)
            found = standard_errors(model, node.samples, node.groups, refit.problem, context, source, value.record, run)
        if not found.converged:
            logging.getLogger("arraydb").warning(
                "%s: the refits had not converged, so the errors may be larger; the data hardly determine this model.",
                node.name,
            )
        errors = [found.errors[n := node.modes.index(mode)][:, np.argsort(node.rows[n])] for mode in range(model.order)]
        return value, interval_columns(value, errors, int(node.groups.max()) + 1, node.level)

    def models(self) -> dict[int, list[ModelPlan]]:
        assert self._found
        return {0: [GivenModel(self._found[0])]}

    def explain(self) -> list[str]:
        node = self.node
        return [
            f"Jackknife: {node.groups.max() + 1} refits, each without some of {node.refit.outline.dims[node.samples]}"
        ]
