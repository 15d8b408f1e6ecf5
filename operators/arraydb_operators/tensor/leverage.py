"""How far each row of a factor decides its own fitted value."""

import numpy as np

from arraydb_storage.values import Values


def leverage(factor: Values) -> Values:
    """The diagonal of the hat matrix of an R x I factor. It is NULL where the factor is."""
    known, found = ~np.isnan(factor).any(0), np.full(factor.shape[1], np.nan)
    _, sizes, basis = np.linalg.svd(factor[:, known].astype(float), full_matrices=False)
    spanning = sizes > sizes.max(initial=0) * len(factor) * np.finfo(factor.dtype).eps
    found[known] = np.square(basis[spanning]).sum(0)
    return found
