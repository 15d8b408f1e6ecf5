"""Second differences along the last axis, whose sum of squares is called the roughness."""

import numpy as np

from arraydb_storage.schema.values import Values

MOST_CURVATURE = 16
"""The roughness of a vector is at most this many times its squared norm."""


def second_differences(rows: Values) -> Values:
    return np.asarray(rows[..., 2:] - 2 * rows[..., 1:-1] + rows[..., :-2])


def roughness_slope(rows: Values) -> Values:
    """Half the gradient of the roughness."""
    slope, bends = np.zeros(rows.shape), second_differences(rows)
    slope[..., 2:] += bends
    slope[..., 1:-1] -= 2 * bends
    slope[..., :-2] += bends
    return slope
