"""The thresholds of OUTLIERS. An ordinary sample passes each with a chance of about 1%."""

from math import sqrt

import numpy as np

from arraydb_storage.schema.values import Values

from .family import ModelValue

_LEVEL, _NORMAL_QUANTILE, _DEVIATION_PER_MEDIAN = 0.99, 2.326, 1.4826
_UNKNOWN_SPREAD = 4.0
"""Without the training samples' residuals, a sample may have twice the model's root mean square error."""
_ROUNDING = 1e-6


def leverage_limit(count: int, rank: int, *, is_new: bool) -> float:
    """Hotelling's limit for normal scores, given `count` training samples."""
    from scipy.special import betaincinv, fdtri  # Deferred for start-up time.

    if not 0 < rank < count:
        return np.nan
    if is_new:
        return float(rank / (count - rank + 1) * fdtri(rank, count - rank + 1, _LEVEL))
    return float(betaincinv(rank / 2, (count - rank) / 2, _LEVEL))


def residual_limits(
    cells: Values, training: tuple[Values, Values] | None, model: ModelValue, *, are_new: bool
) -> Values:
    """For samples with so many observed `cells`. `training` has the training samples' sums of squares and cells.

    The cube root of a mean square is nearly normal (Wilson and Hilferty, 1931). Its centre and spread are estimated by
    medians, so that outliers do not hide each other, and the spread is at least that of pure noise.
    """
    observed = model.record["observed"]
    floor = (_ROUNDING * model.record.get("norm", 0)) ** 2 / max(1, observed)
    if training is None:
        centre, spread = model.record["rms_error"] ** (2 / 3), (_UNKNOWN_SPREAD ** (1 / 3) - 1) / _NORMAL_QUANTILE
    else:
        sums, counts = (each[training[1] > 0] for each in training)
        roots = np.cbrt(sums / counts)
        centre = float(np.median(roots)) if len(roots) else np.nan
        spread = _DEVIATION_PER_MEDIAN * float(np.median(np.abs(roots / centre - 1))) if centre > 0 else 0.0
    if are_new:  # The model has fitted some of its own samples' noise. This is Akaike's final prediction error.
        unknowns = model.family.unknowns(model.numbers)
        centre *= ((observed + unknowns) / (observed - unknowns)) ** (1 / 3) if observed > unknowns else np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        spreads = np.maximum(spread, sqrt(2 / 9) / np.sqrt(cells))
        limits = cells * np.maximum((centre * (1 + _NORMAL_QUANTILE * spreads)) ** 3, floor)
    return np.where(cells > 0, limits, np.nan)
