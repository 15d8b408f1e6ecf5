"""The leverage of each position of a factor: how strongly its own data determines its fitted value."""

import numpy as np

from arraydb_storage.schema.values import Values


def whitening(factor: Values) -> Values:
    """The matrix that makes the components of an R x I factor orthonormal. NULL positions are left out."""
    known = ~np.isnan(factor).any(0)
    axes, sizes, _ = np.linalg.svd(factor[:, known].astype(float), full_matrices=False)
    spanning = sizes > sizes.max(initial=0) * len(factor) * np.finfo(factor.dtype).eps
    return np.asarray(axes.T[spanning] / sizes[spanning, None])


def leverage(factor: Values, basis: Values) -> Values:
    """The hat matrix's diagonal, if `basis` is the factor's own `whitening`. It is NULL where the factor is."""
    return np.where(np.isnan(factor).any(0), np.nan, np.square(basis @ factor).sum(0))
