"""TensorLy's and MatCoupLy's PARAFAC2, as contenders in a race. Each reports the fit of every iterate."""

from functools import partial
from unittest import mock

import numpy as np
from matcouply import decomposition as matcouply
from tensorly import preprocessing
from tensorly.decomposition import _parafac2 as tensorly

_MANY = 20_000
FEASIBLE = 1e-4
"""MatCoupLy's own default for how far its iterates may be from meeting the constraints."""


def contenders(x, rank, nonnegative=()):
    """`x` has the modes (across, varying, shared). TensorLy cannot keep the varying mode non-negative."""
    slices = [each[~np.isnan(each).all(1)] for each in x]
    masks = [1.0 - np.isnan(each) for each in slices] if any(np.isnan(each).any() for each in slices) else None
    slices = list(map(np.nan_to_num, slices))
    norm = np.sqrt(sum(np.vdot(each, each) for each in slices))

    def with_tensorly(clock, init, positive, compress=False):
        own = list(slices)
        if compress:
            own = preprocessing.svd_compress_tensor_slices(own)[0]

        def error(*arguments, measure=tensorly._parafac2_reconstruction_error, **options):
            clock.report(1 - (found := measure(*arguments, **options)) / norm)
            return found

        with mock.patch.object(tensorly, "_parafac2_reconstruction_error", error):
            tensorly.parafac2(own, rank, _MANY, init=init, tol=1e-10, nn_modes=list(positive) or None, mask=masks)

    def with_matcouply(clock, init, positive, **start):
        def error(*arguments, measure=matcouply._cmf_reconstruction_error, **options):
            """It is called for the start, which may miss the constraints, and then only for feasible iterates."""
            found = measure(*arguments, **options)
            if options["intermediate_A_calculations"] is not None:
                clock.report(1 - found / norm)
            return found

        options = {"non_negative": dict.fromkeys(positive, True), "feasibility_tol": FEASIBLE, "mask": masks}
        with mock.patch.object(matcouply, "_cmf_reconstruction_error", error):
            matcouply.parafac2_aoadmm(list(slices), rank, init, _MANY, tol=1e-10, **options, **start)

    # Both libraries advise non-negative amounts, even where they are not asked for, against poor local optima.
    advised, found = sorted({0, *nonnegative}), {}
    if 1 not in nonnegative:
        found["TensorLy, svd"] = partial(with_tensorly, init="svd", positive=nonnegative)
        found["TensorLy"] = partial(with_tensorly, init="random", positive=advised)
        if masks is None and x.shape[1] > 2 * x.shape[2]:
            found["TensorLy, svd, compressed"] = partial(with_tensorly, init="svd", positive=nonnegative, compress=True)
    found["MatCoupLy"] = partial(with_matcouply, init="random", positive=advised)
    found["MatCoupLy, svd"] = partial(with_matcouply, init="threshold_svd", positive=advised)
    if 1 in nonnegative:
        start = {"n_iter_max": 15, "nn_modes": [mode for mode in advised if mode != 1]}
        found["MatCoupLy, from TensorLy"] = partial(
            with_matcouply, init="parafac2_als", positive=advised, init_params=start
        )
    return found
