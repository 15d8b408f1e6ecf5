"""Detecting CP components that are implausibly large in the missing cells of some slice."""

from contextlib import closing

from ..fitting.invention import OUTSIZED
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .model import CpModel

_HARDLY_OBSERVED = 0.1
"""For a component in one slice: its observed share, as a fraction of the whole tensor's."""


def cp_may_invent(tree: Node, model: CpModel, tensor: Tensor, run: Run) -> bool:
    """Whether some component has a noticeable part in slices where it is hardly observed."""
    squares, threshold = [factor**2 for factor in model.normalised().factors], _HARDLY_OBSERVED * tensor.observed_share
    with closing(tensor.observed_energies(tree, squares, run)) as energies:
        if any((squares[mode] * (observed < threshold)).sum(1).max() > 1e-4 for mode, observed in energies):
            return True
    return tensor.relative_size(model) > OUTSIZED
