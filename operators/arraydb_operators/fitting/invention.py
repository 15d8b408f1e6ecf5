"""Detecting a model that "invents" values: it predicts implausibly large values in the tensor's missing cells."""

from math import sqrt

from ..runtime.run import Run
from ..tensors.approximation import Approximation
from ..tensors.tensor import Tensor

OUTSIZED = 3
"""A model whose `Tensor.relative_size` is above this is mostly invention."""


def gain_from_noise(tensor: Tensor) -> float:
    """The share of the error that one component removes by fitting noise, up to 0.5%. It is 0 without holes."""
    return min(5e-3, sum(tensor.shape) / tensor.observed / 2) if tensor.missing else 0.0


def may_invent(model: Approximation, tensor: Tensor, run: Run) -> bool:
    """Whether the model is clearly larger in the holes than elsewhere, or some slice has far fewer cells than most."""
    counts = [seen[seen > 0] for seen in map(tensor.observed_in_slices, range(tensor.order))]
    is_uneven = any(each.min() + 4 * sqrt(each.mean()) < each.mean() / 2 for each in counts)
    return is_uneven or tensor.relative_size(model) > 1.1
