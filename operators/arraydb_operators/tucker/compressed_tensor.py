"""A Tucker model that stands in for the tensor that it compresses. Its MTTKRPs cost only what its core's do."""

from collections.abc import Sequence
from contextlib import closing

from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from ..tensors.cp_normal_equations import Mttkrps
from ..tensors.dense.tensor import DenseTensor, in_memory
from ..tensors.dimension_tree import Node
from .model import TuckerModel


class CompressedTensor(DenseTensor):
    def __init__(self, model: TuckerModel) -> None:
        super().__init__(model.reconstruction())
        self._core, self._bases = in_memory(model.core), model.factors

    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        projected = [factor @ basis.T for factor, basis in zip(factors, self._bases, strict=True)]
        with closing(self._core.mttkrps(tree, projected, run)) as leaves:
            for mode, mttkrp in leaves:
                yield mode, mttkrp @ self._bases[mode]
                projected[mode] = factors[mode] @ self._bases[mode].T
