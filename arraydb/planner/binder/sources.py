"""Making plans that read files and other libraries' objects."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_storage import QueryError
from arraydb_storage.urls import redacted

from ... import formats
from ...formats.contents import Gridded, LongForm, prepared
from ...options import shown
from ...runtime.engine import Engine
from ..logical.fitting.models import GivenModel, ModelPlan
from ..logical.plans import Plan, Relation, Step
from ..logical.scans import Given, GivenCells, GivenTable
from .operands import COPIED_BYTES, as_step

_MODEL_FORMATS = "npz", "mat", "netcdf"


def resolved(value: Any, engine: Engine, name: str = "the array") -> Any:
    """Turn a path, one of our objects, or another library's array or table into a plan, also inside a list."""
    value = as_step(value)
    if isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float | list)):
        return [resolved(each, engine, name) for each in value]
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        return read_file(str(value), {}, engine)
    if value is None or isinstance(value, Step | np.generic | list | tuple | int | float):
        return value
    if isinstance(value, np.ndarray) and not (value.dtype.names or np.ma.is_masked(value)):
        return value
    from ...formats.objects.convert import from_object  # These are deferred for start-up time.
    from ...formats.objects.pyttb import unwrapped

    value = unwrapped(value)
    in_memory = isinstance(value, np.ndarray) or _is_loaded_xarray(value)
    small = in_memory and value.nbytes <= COPIED_BYTES
    if (contents := from_object(value.copy() if small else value)) is None:
        return value
    plan = planned(prepared(contents, ()), name, engine)
    return plan.changed(lent=True) if in_memory and not small else plan


def _is_loaded_xarray(value: Any) -> bool:
    variables = value.data_vars.values() if hasattr(type(value), "data_vars") else [value]
    return any(getattr(getattr(each, "variable", None), "_in_memory", False) for each in variables)


def path_of(value: Any) -> str:
    if not (isinstance(value, str) or hasattr(value, "__fspath__")):
        raise QueryError(f"a path is text in single quotes, not {shown(value)}")
    return str(value)


def read_file(path: str, options: Mapping[str, Any], engine: Engine, dims: Sequence[str] = ()) -> Relation:
    engine.files_read += 1
    engine.secrets_read += redacted(path) != path
    read = engine.files.read if engine.files else read_local_file
    return read(path, options, engine, dims)


def read_local_file(path: str, options: Mapping[str, Any], engine: Engine, dims: Sequence[str] = ()) -> Relation:
    with engine.run() as run:
        return planned(formats.read(path, options, run, dims), repr(redacted(path)), engine)


def read_model_file(path: str, format: Any, engine: Engine) -> ModelPlan | None:
    """The model in a file of arrays, or `None` if it holds none. A file of rows says so by its columns instead."""
    name = format.lower() if isinstance(format, str) else None
    suffix = os.path.splitext(redacted(path))[1].lower()
    name = name or next((key for key in _MODEL_FORMATS if suffix in formats.FORMATS[key].suffixes), None)
    if name is None or name not in _MODEL_FORMATS:
        return None
    return (engine.files.read_model if engine.files else read_local_model)(path, name, engine)


def read_local_model(path: str, format: str, engine: Engine) -> ModelPlan | None:
    from ...models.files.reading import read_model  # Deferred for start-up time.

    with engine.run() as run:
        model = read_model(path, format, run)
    return GivenModel(model) if model else None


def planned(contents: Gridded | LongForm, name: str, engine: Engine) -> Relation:
    plan: Plan
    if isinstance(contents, LongForm):
        from .to_array import columns_for, into_schema  # Deferred for start-up time.

        table = GivenTable(name, contents.names, contents.table)
        if contents.schema is None:
            return table.changed(metadata=contents.metadata)
        plan = into_schema(table, columns_for(table, contents.schema), contents.schema, None, engine, empty=True)
    elif isinstance(array := contents.array, Cells) and len(array.tensors) == 1:
        plan = Given(array.tensors[0], name, contents.schema)
    else:
        plan = GivenCells(array, name, dimensions=contents.schema.dimensions, attributes=contents.schema.attributes)
    return plan.changed(origin=True, metadata=contents.metadata)
