"""An array in which every cell exists and is true, for formulas of the coordinates alone."""

import numpy as np

from arraydb_storage import Block, Box, Vector
from arraydb_storage.grid import Shape

from ...runtime.run import Run
from ..cell_array import CellArray, Visit, Wanted
from .dense import pieces


class Blank(CellArray):
    types, nullable, full = ("bool",), (False,), True

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.population = self.cells

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        for piece in pieces(box, run.block_cells):
            visit(Block.dense(piece, {0: Vector(np.asarray(True))}))
