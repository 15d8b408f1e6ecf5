"""Writing a model to a .npz, .mat or netCDF file."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_storage.schema.values import Values

from ...formats.cf.library_lock import exclusive
from ...formats.cf.safe_close import created
from ...formats.extras import optional
from ...formats.schema_json import MODEL_KEY
from ...labels.numpy_values import labels_of
from ..exchange.libraries import step_values, to_dataset
from ..family import ModelValue
from .description import describe


def _write_npz(model: ModelValue, path: str) -> None:
    arrays: dict[str, Any] = model.parts | _steps(model)
    for name, values in labels_of(model.dimensions).items():
        arrays[f"labels_{name}"] = values.astype(str) if values.dtype == object else values  # Objects need pickle.
    arrays[MODEL_KEY] = describe(model, _step_modes(model)).encode()
    with open(path, "wb") as file:
        np.savez(file, dims=[each.name for each in model.dimensions], record=json.dumps(dict(model.record)), **arrays)


def _write_mat(model: ModelValue, path: str) -> None:
    """The struct `M` holds the model, in doubles as Tensor Toolbox expects."""
    import scipy.io  # Deferred for start-up time.

    labels, parts = labels_of(model.dimensions), {name: part.astype(np.float64) for name, part in model.parts.items()}
    numbers, modes = {"M": model.family.to_matlab(parts), **(steps := _steps(model))}, _step_modes(model)
    paths = dict(_paths(numbers))
    # A part that the struct holds only in another form is written beside it.
    numbers |= {name: part for name, part in parts.items() if id(part) not in paths}
    places = {
        name: {"path": paths.get(id(values), [name]), "modes": modes.get(name)}
        for name, values in (parts | steps).items()
    }
    variables = {
        **numbers,
        MODEL_KEY: describe(model, places),
        "dims": _cell(each.name for each in model.dimensions),
        "label_names": _cell(labels),
        "labels": _cell(_cell(map(str, each)) if each.dtype.kind in "OMm" else each for each in labels.values()),
        "record": json.dumps(dict(model.record)),
    }
    scipy.io.savemat(path, variables, appendmat=False, oned_as="column")


def _paths(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[int, tuple[str | int, ...]]]:
    """The identity of each array within structs and cell arrays, with the fields and positions that lead to it."""
    if isinstance(value, Mapping) or getattr(value, "dtype", None) == np.dtype(object):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _paths(member, (*path, key))
    else:
        yield id(value), path


def _step_modes(model: ModelValue) -> dict[str, Modes]:
    return {name: step.modes for name, step in model.named_steps.items()}


def _steps(model: ModelValue) -> dict[str, Values]:
    """These formats name no dimensions, so each step gets every mode, and broadcasts against the array."""
    order = range(len(model.dimensions))
    return {
        name: np.expand_dims(values.transpose(np.argsort(modes)), [mode for mode in order if mode not in modes])
        for name, (modes, values) in step_values(model).items()
    }


def _cell(items: Iterable[Any]) -> Values:
    return np.fromiter(items, object)


def _write_netcdf(model: ModelValue, path: str) -> None:
    dataset, library = to_dataset(model), optional("netCDF4", "formats")
    parts = [*model.family.dataset_axes(model.dimensions, model.ranks), *model.named_steps]
    places = dict(zip(parts, dataset.data_vars, strict=True))
    for name, each in list(dataset.coords.items()):
        if zone := getattr(each.dtype, "tz", None):  # NetCDF has no time zones.
            dataset[name] = each.dims, each.to_index().tz_convert(None), {**each.attrs, "time_zone": str(zone)}
    with created(path, lambda: library.Dataset(path, "w")) as file, exclusive():
        dataset.dump_to_store(optional("xarray.backends", "formats").NetCDF4DataStore(file, lock=False))
        # In a group of its own, so that xarray does not show it.
        file.createGroup(MODEL_KEY).setncattr(MODEL_KEY, describe(model, places))


WRITERS: dict[str, Callable[[ModelValue, str], None]] = {"npz": _write_npz, "mat": _write_mat, "netcdf": _write_netcdf}
