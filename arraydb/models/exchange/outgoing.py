"""A model as other libraries' objects. They get copies, which they may change."""

import json
from importlib import import_module
from typing import Any

import numpy as np

from arraydb_storage import Dimension, QueryError

from ...formats.extras import optional
from ...formats.objects.xarray import to_xarray
from ...planner.physical.fitting.model_plans import ModelValue
from ...schemas import COMPONENT, Names, derived_schema
from .preprocessing import preprocessing


def _peer(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise QueryError(f"this needs {module}; run pip install {module}") from error


def to_tensorly(model: ModelValue) -> Any:
    tensorly = _peer("tensorly")
    first, *factors = (tensorly.tensor(part.copy()) for part in model.parts())
    if model.kind == "cp":
        return tensorly.cp_tensor.CPTensor((first, factors))
    if len(factors) < 2:
        raise QueryError("TensorLy has no Tucker model of one mode; use the model's core and factors")
    return tensorly.tucker_tensor.TuckerTensor((first, factors))


def to_pyttb(model: ModelValue) -> Any:
    pyttb = _peer("pyttb")
    first, *factors = (np.array(part, np.float64, order="F") for part in model.parts())
    return pyttb.ktensor(factors, first) if model.kind == "cp" else pyttb.ttensor(pyttb.tensor(first), factors)


def to_dataset(model: ModelValue) -> Any:
    """The variables of a Dataset share their dimensions by name, so each Tucker mode's components have their own."""
    names, is_cp = Names(), model.kind == "cp"
    dimensions = [names.labelled(each) for each in model.dimensions if names.free(each.name)]
    if is_cp:
        components = [Dimension(names.free(COMPONENT), model.ranks[0])] * len(dimensions)
    else:
        pairs = zip(dimensions, model.ranks, strict=True)
        components = [Dimension(names.free(f"{COMPONENT}_{each.name}"), rank) for each, rank in pairs]
    grids = [components[:1] if is_cp else components, *map(list, zip(dimensions, components, strict=True))]
    parts = list(zip(model.schemas(), grids, model.parts(), strict=True))
    parts += [(name, [dimensions[n] for n in modes], each) for name, (modes, each) in preprocessing(model).items()]
    variables = {
        names.free(name): to_xarray(derived_schema(grid, values.dtype), [values.copy()], {})
        for name, grid, values in parts
    }
    attrs = {name: model.record[name] for name in ("source", "fit")}
    attrs |= {"kind": model.kind, "record": json.dumps(dict(model.record))}
    return optional("xarray", "formats").Dataset(variables, attrs=attrs)
