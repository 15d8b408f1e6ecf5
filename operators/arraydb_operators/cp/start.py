"""Starting points for CP."""

import numpy as np

from arraydb_storage.grid import Shape

from ..chunked import ChunkedArray
from ..run import Run
from ..tensor.singular import leading_basis
from .model import CpModel


def random_start(shape: Shape, rank: int, random: np.random.Generator) -> CpModel:
    return CpModel(np.ones(rank), [random.random((rank, length)) for length in shape])


def svd_start(array: ChunkedArray, rank: int, random: np.random.Generator, run: Run) -> CpModel:
    """Each mode's leading singular vectors, and random ones where a mode has fewer than the rank."""
    model = random_start(array.shape, rank, random)
    for mode, length in enumerate(array.shape):
        count = min(rank, length, array.cells // length)
        model.factors[mode][:count] = leading_basis(array, mode, run, count)
    return model
