"""Converting PARAFAC2 models to and from TensorLy's `Parafac2Tensor`, whose modes are (across, varying, shared)."""

from typing import Any

import numpy as np

from arraydb_operators.parafac2.model import Parafac2Model, Roles
from arraydb_storage import DataError

from ...formats.objects.convert import is_instance
from ..exchange.libraries import tensorly_arrays


def to_tensorly(tensorly: Any, model: Parafac2Model) -> Any:
    """Each projection ends where its slice does, and is 0 in any row before that which the slice lacks."""
    mixing, projections = model.mixing, []
    for at, profiles in enumerate(model.profiles):
        if not len(present := np.flatnonzero(~np.isnan(profiles[0]))):
            raise DataError(f"slice {at} has no values, which TensorLy cannot express; fit the model without it")
        left, _, right = np.linalg.svd(profiles[:, present].T @ mixing, full_matrices=False)
        projections.append(np.zeros((present[-1] + 1, model.rank), model.dtype))
        projections[-1][present] = left @ right
    factors = [tensorly.tensor(each.T.astype(model.dtype)) for each in (model.amounts, mixing, model.shared)]
    parts = tensorly.tensor(model.weights), factors, list(map(tensorly.tensor, projections))
    return tensorly.parafac2_tensor.Parafac2Tensor(parts)


def from_tensorly(value: Any) -> tuple[str, Parafac2Model] | None:
    """The numbers are copied as they are: neither scaled nor sorted. Shorter slices end in NaN."""
    if not is_instance(value, "tensorly.parafac2_tensor", "Parafac2Tensor"):
        return None
    name, parts = "a TensorLy model", tensorly_arrays(value.weights, *value.factors, *value.projections)
    if any(part.dtype.kind not in "biuf" or np.isinf(part).any() for part in parts):
        raise DataError(f"{name} must hold real, finite numbers")
    dtype = np.float32 if all(part.dtype == np.float32 for part in parts) else np.float64
    weights, amounts, mixing, shared, *projections = (part.astype(dtype) for part in parts)
    profiles = np.full((len(projections), len(weights), max(map(len, projections))), np.nan, dtype)
    for own, projection in zip(profiles, projections, strict=True):
        own[:, : len(projection)] = np.matmul(projection, mixing).T
    return name, Parafac2Model(weights, amounts.T, profiles, shared.T, Roles(0, 1, 2))
