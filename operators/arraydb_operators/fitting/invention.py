"""How much a model puts into the holes of its array, where no data holds it back."""

from contextlib import closing
from itertools import islice
from math import prod, sqrt

import numpy as np

from ..arrays.chunked import ChunkedArray
from ..cp.model import CpModel
from ..cp.mttkrps import mttkrps
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.masked.holed import Holed
from ..tucker.model import TuckerModel

OUTSIZED = 3
"""A model with a `relative_size` above this is mostly invention."""
_HARDLY_OBSERVED = 0.1
"""For a component in one slice: its observed share, as a fraction of the whole array's."""


def relative_size(model: CpModel | TuckerModel, array: ChunkedArray) -> float:
    """The model's root mean square over all cells, divided by that of the observed cells. It is 0 without holes."""
    if not isinstance(array, Holed) or not array.sum_of_squares:
        return 0.0
    return model.norm / sqrt(array.sum_of_squares) * sqrt(observed_share(array))


def observed_share(array: ChunkedArray) -> float:
    """Slices without any value are not counted, since a model says nothing of them."""
    if not isinstance(array, Holed):
        return 1.0
    return array.count / prod(int(np.count_nonzero(seen)) for seen in array.seen)


def gain_from_noise(array: ChunkedArray) -> float:
    """The share of the error that one component removes by fitting noise, up to 0.5%. It is 0 without holes."""
    return min(5e-3, sum(array.shape) / array.count / 2) if isinstance(array, Holed) else 0.0


def cp_may_invent(tree: Node, model: CpModel, array: Holed, run: Run) -> bool:
    """Whether some component has a noticeable part in slices where it is hardly observed."""
    squares, threshold = [factor**2 for factor in model.normalised().factors], _HARDLY_OBSERVED * observed_share(array)
    with closing(mttkrps(array.marks, tree, squares, run)) as leaves:
        for mode, marked in islice(leaves, array.order):
            observed = 1 - marked if array.marks_holes else marked
            if (squares[mode] * (observed < threshold)).sum(1).max() > 1e-4:
                return True
    return relative_size(model, array) > OUTSIZED


def tucker_may_invent(model: TuckerModel, array: Holed, run: Run) -> bool:
    """Whether it is clearly larger in the holes than elsewhere, or some slice has far fewer cells than most."""
    counts = [seen[seen > 0] for seen in array.seen]
    is_uneven = any(each.min() + 4 * sqrt(each.mean()) < each.mean() / 2 for each in counts)
    return is_uneven or relative_size(model, array) > 1.1
