"""Converting models to and from the objects of TensorLy, pyttb and xarray. Both directions copy the numbers."""

import json
import sys
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from math import nan
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_storage import Dimension, QueryError
from arraydb_storage.schema.values import Values

from ...formats.extras import optional
from ...formats.objects.xarray import to_xarray
from ...schemas import Names, derived_schema
from ..family import Family, ModelValue


def _library(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise QueryError(f"this needs {module}; run pip install {module}") from error


def to_tensorly(model: ModelValue) -> Any:
    tensorly = _library("tensorly")
    return model.family.to_tensorly(tensorly, [tensorly.tensor(part.copy()) for part in model.parts.values()])


def to_pyttb(model: ModelValue) -> Any:
    parts = [np.array(part, np.float64, order="F") for part in model.parts.values()]
    return model.family.to_pyttb(_library("pyttb"), parts)


def to_dataset(model: ModelValue) -> Any:
    """The source's dimensions keep their names. Any other axis or variable whose name is taken gains an underscore."""
    names = Names()
    dimensions = tuple([names.labelled(each) for each in model.dimensions if names.free(each.name)])
    grids = model.family.dataset_axes(dimensions, model.ranks)
    is_source = {id(each) for each in dimensions}
    others = {axis.name: axis for axes in grids.values() for axis in axes if id(axis) not in is_source}
    renamed = {name: replace(axis, name=names.free(name)) for name, axis in others.items()}
    parts = [
        (name, [axis if id(axis) in is_source else renamed[axis.name] for axis in axes], model.parts[name])
        for name, axes in grids.items()
    ]
    parts += [(name, [dimensions[n] for n in modes], each) for name, (modes, each) in step_values(model).items()]
    metadata = {name: dict(schema.attributes[0].metadata or {}) for name, schema in model.schemas.items()}
    variables = {
        names.free(name): to_xarray(derived_schema(grid, values.dtype), [values.copy()], metadata.get(name, {}))
        for name, grid, values in parts
    }
    attrs = {name: model.record[name] for name in ("source", "fit")}
    attrs |= {"kind": model.family.name, "record": json.dumps(dict(model.record))}
    return optional("xarray", "formats").Dataset(variables, attrs=attrs)


def step_values(model: ModelValue) -> dict[str, tuple[Modes, Values]]:
    """The offsets and scales that lead back to the original units, with their modes. The model must be in memory."""
    found = {}
    for name, step in model.named_steps.items():
        assert isinstance(step.tensor, MemoryArray)
        found[name] = step.modes, step.tensor.values
    return found


def tensorly_arrays(*tensors: Any) -> list[Values]:
    return list(map(sys.modules["tensorly"].to_numpy, tensors))


def from_library(value: Any, families: Iterable[Family[Any, Any]]) -> ModelValue | None:
    """Another library's model as one of ours, or `None` if no family recognises `value`."""
    for family in families:
        if found := family.from_library(value):
            name, numbers = found
            record = {
                "family": family.name, "source": name, "fit": nan, "rms_error": nan, "observed": 0, "iterations": 0,
                "converged": False, "starts": 0, "agreed": 0, "mode_order": [], "history": [], "lead_in": [],
                "notices": [], "options": {}, "stats": {},
            }  # fmt: skip
            dimensions = tuple(Dimension(f"d{mode}", length) for mode, length in enumerate(numbers.shape))
            return ModelValue(family, numbers, dimensions, record)
    return None
