"""The other libraries, each offered both memory orders where it takes them. Conversions are never timed."""

import numpy as np
import pytensorlab
import pyttb
import tensorly
from tensorly import decomposition, tenalg


class Peers:
    def __init__(self, x):
        self.x, fortran = x, np.asfortranarray(x)
        self.tensor = pyttb.tensor(fortran, copy=False)
        self.orders = {"C": x, "F": fortran}

    def _each_order(self, name, call):
        return {f"{name} ({order})": (lambda *rest, x=x: call(x, *rest)) for order, x in self.orders.items()}

    def cp_sweeps(self, start):
        rank = start[0].shape[1]

        def copies():
            return [factor.copy() for factor in start]

        def with_pytensorlab(x, sweeps):
            options = pytensorlab.CPDAlsOptions(max_iterations=sweeps, display=0, tol_relfval=0.0, tol_relstep=0.0)
            return pytensorlab.cpd_als(x, pytensorlab.PolyadicTensor(copies()), options)

        return {
            "pyttb": lambda n: pyttb.cp_als(self.tensor, rank, 0, n, init=pyttb.ktensor(copies()), printitn=0),
            "TensorLy": lambda n: decomposition.parafac(self.x, rank, n, init=(np.ones(rank), copies()), tol=0),
            **self._each_order("pyTensorlab", with_pytensorlab),
        }

    def hooi_sweeps(self, start):
        ranks = [factor.shape[1] for factor in start]

        def with_pytensorlab(x, sweeps):
            options = pytensorlab.LMLRAHooiOptions(maxiter=sweeps, display=0, tol_subspace=0.0)
            return pytensorlab.lmlra_hooi(x, [factor.copy() for factor in start], options)

        return {
            "pyttb": lambda n: pyttb.tucker_als(self.tensor, ranks, 0, n, init=list(start), printitn=0),
            "TensorLy": lambda n: decomposition.tucker(
                self.x, ranks, n_iter_max=n, init=(np.ones(ranks), list(start)), tol=0
            ),
            **self._each_order("pyTensorlab", with_pytensorlab),
        }

    def ttm(self, matrix, mode):
        return {
            "pyttb": lambda: self.tensor.ttm(matrix, mode),
            **self._each_order("TensorLy", lambda x: tenalg.mode_dot(x, matrix, mode)),
            **self._each_order("pyTensorlab", lambda x: pytensorlab.tmprod(x, [matrix], [mode])),
        }

    def mttkrp(self, factors, mode):
        model = tensorly.cp_tensor.CPTensor((None, factors))
        return {
            "pyttb": lambda: self.tensor.mttkrp(factors, mode),
            "TensorLy": lambda: tenalg.unfolding_dot_khatri_rao(self.x, model, mode),
            **self._each_order("pyTensorlab", lambda x: pytensorlab.mtkrprod(x, factors, mode)),
        }
