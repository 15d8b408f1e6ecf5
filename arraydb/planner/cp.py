"""The plan for CP."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.cp.als import Als
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.mttkrps import path_cells
from arraydb_operators.cp.start import random_start, svd_start
from arraydb_operators.decompose import Method
from arraydb_operators.run import Run

from .costs import CpTime, choose_cp_tree
from .decompositions import Decompose, FitOptions
from .operands import as_array
from .operations import CpOperations
from .options import one_of, option, positive
from .plans import Plan
from .settings import Settings


@dataclass(frozen=True, kw_only=True)
class CpOptions(FitOptions):
    rank: int = option(positive, "the number of components")
    method: str = option(one_of("auto", "als"), "the algorithm", "auto")


class Cp(Decompose):
    kind = "cp"

    def __init__(self, source: Plan, options: CpOptions, settings: Settings) -> None:
        self.rank, self.ranks = options.rank, (options.rank,) * len(source.shape)
        model_bytes = 8 * self.rank * (sum(source.shape) + (len(source.shape) + 3) * self.rank // 3)
        super().__init__(source, options, settings, model_bytes, "the factors")
        self.tree = choose_cp_tree(self.layout, self.rank, options.tree, self.room)

    def method(self) -> Method:
        return Als(self.tree, self.start, self.stopping)

    def start(self, array: ChunkedArray, run: Run) -> CpModel:
        if self.given:
            return CpModel(np.ones(self.rank), self.read_given(run))
        random = np.random.default_rng(self.options.seed)
        if self.options.init == "svd":
            return svd_start(array, self.rank, random, run)
        return random_start(array.shape, self.rank, random)

    def explain(self) -> list[str]:
        shape, rank = self.source.shape, self.rank
        costs = CpOperations(shape, rank), CpTime(self.layout, rank)
        return [self.heading("ALS"), *self.explain_tree(self.tree, *costs, 8 * rank * path_cells(self.tree, shape))]


def bind_cp(settings: Settings, options: CpOptions, array: Any) -> Cp:
    return Cp(as_array(array), options, settings)
