"""TensorLy's and pyttb's models as ours. A library is consulted only if the caller has imported it already."""

import sys
from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np

from arraydb_operators.cp.model import CpModel
from arraydb_operators.tucker.model import TuckerModel
from arraydb_storage import DataError, Dimension

from ...formats.objects.convert import is_instance
from ...planner.physical.fitting.model_plans import GivenModel, ModelValue
from ...schemas import shape_text


def foreign_model(value: Any) -> GivenModel | None:
    """`None` for what is not one of their models."""
    if (is_cp := is_instance(value, "tensorly.cp_tensor", "CPTensor")) or is_instance(
        value, "tensorly.tucker_tensor", "TuckerTensor"
    ):
        parts = [value.weights if is_cp else value.core, *value.factors]
        return _model("TensorLy", is_cp, list(map(sys.modules["tensorly"].to_numpy, parts)))
    if is_instance(value, "pyttb", "ktensor"):
        return _model("pyttb", True, [value.weights, *value.factor_matrices])
    if is_instance(value, "pyttb", "ttensor"):
        factors = [each.toarray() if hasattr(each, "toarray") else each for each in value.factor_matrices]
        return _model("pyttb", False, [value.core.double(), *factors])
    return None


def _model(library: str, is_cp: bool, parts: Sequence[Any]) -> GivenModel:
    """The numbers are copied as they are: neither scaled nor sorted."""
    name, parts = f"a {library} model", list(map(np.asarray, parts))
    if any(part.dtype.kind not in "biuf" or np.isinf(part).any() for part in parts):
        raise DataError(f"{name} must hold real, finite numbers")
    first, *factors = parts
    ranks = first.shape * len(factors) if is_cp else first.shape
    if not factors or not all(part.size for part in parts) or [f.shape[1:] for f in factors] != [(r,) for r in ranks]:
        shapes = ", ".join(shape_text(part.shape) for part in parts)
        raise DataError(f"{name} needs a matrix for each mode with a column for each component, but has {shapes}")
    dtype = np.float32 if all(part.dtype == np.float32 for part in parts) else np.float64
    numbers = (CpModel if is_cp else TuckerModel)(
        np.array(first, dtype, order="C"), [np.array(factor.T, dtype, order="C") for factor in factors]
    )
    dimensions = tuple(Dimension(f"d{mode}", len(factor)) for mode, factor in enumerate(factors))
    record = {
        "source": name, "fit": nan, "rms_error": nan, "observed": 0, "iterations": 0, "converged": False, "starts": 0,
        "agreed": 0, "mode_order": [], "history": [], "lead_in": [], "notices": [], "options": {}, "stats": {},
    }  # fmt: skip
    return GivenModel(ModelValue(numbers, dimensions, record))
