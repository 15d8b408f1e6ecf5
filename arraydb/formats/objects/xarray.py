"""Converting xarray's DataArrays and Datasets to our arrays, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraydb_operators.expressions.zones import zone_name
from arraydb_storage import DataError, Labels, Schema
from arraydb_storage.schema.types import NUMBERS, timestamp_type

from ...labels.reshaping import named_labels
from ...metadata import separated, shown_entries
from ..cf.dataset import Dataset
from ..cf.read_state import Reading
from ..cf.variable import COORDINATES, OWN_TYPE, Variable
from ..contents import Gridded
from ..extras import optional
from ..labelling import to_coordinate
from ..names import listing
from ..options import ReadOptions

_REFERENCES = ("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms")
"""xarray may keep these among a variable's encoding."""


def from_xarray(value: Any) -> Gridded:
    """Convert a DataArray or a Dataset.

    Its values are not decoded: xarray has done that, or the caller chose not to.
    """
    alone = not hasattr(type(value), "data_vars")
    if alone:
        usable = isinstance(value.name, str) and value.name.isidentifier() and value.name not in value.coords
        data = {value.name if usable and value.name not in value.dims else "v": value}
    else:
        data = {str(name): each for name, each in value.data_vars.items()}
    variables = {str(name): _variable(each.variable) for name, each in (*value.coords.items(), *data.items())}
    attrs = {} if alone else {str(key): each for key, each in value.attrs.items()}
    dataset = Dataset(variables, attrs, coordinates=list(map(str, value.coords)))
    names = list(data) if alone else [name for name in dataset.references.arrays if name in data]
    if len({variables[name].dims for name in names}) != 1:
        raise DataError(f"a Dataset needs variables of numbers on one grid, and this has {listing(data)}; select some")
    return dataset.read(Reading(ReadOptions(variable=tuple(names), decode_times=False)))


def _variable(variable: Any) -> Variable:
    preferred = variable.encoding.get("preferred_chunks", {})
    sides = [preferred.get(dim) for dim in variable.dims]
    chunks = variable.chunks or (sides if all(isinstance(side, int) for side in sides) else None)
    dtype = variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)
    attrs = {key: variable.encoding[key] for key in (*_REFERENCES, OWN_TYPE) if key in variable.encoding}
    attrs |= {str(key): each for key, each in variable.attrs.items()}
    if zone := getattr(variable.dtype, "tz", None):
        attrs[OWN_TYPE] = timestamp_type(zone_name(zone), bool(variable.data.nanosecond.any()))

    def fetch(key: tuple[slice, ...]) -> Any:
        return variable[key].data.tz_convert(None).to_numpy() if zone else variable[key].values

    return Variable(variable.shape, dtype, fetch, tuple(map(str, variable.dims)), attrs, chunks, is_decoded=True)


def to_xarray(schema: Schema, data: Sequence[Any], metadata: Mapping[str, Any]) -> Any:
    """A DataArray, or a Dataset if there are several attributes. `data` may be lazy, and is not read.

    A DataArray has no place for bounds, nor for the metadata of the array as a whole.
    """
    xarray = optional("xarray", "formats")
    schema, metadata = separated(schema, metadata)
    alone = len(schema.attributes) == 1
    # Plain coordinates from 0 are marked, so that they do not come back as labels.
    coordinates = {
        each.name: xarray.Variable(each.name, each.meaning.values, None, {} if each.start else {OWN_TYPE: COORDINATES})
        for each in schema.dimensions
        if not each.own_labels
    }
    variables = {
        each.name: xarray.Variable(schema.dims, values, shown_entries(each))
        for each, values in zip(schema.attributes, data, strict=True)
    }
    for placed in named_labels(schema.dimensions, schema.attributes):
        labels, modes = placed.labels, iter(placed.modes)
        dims = [name or schema.dims[next(modes)] for name in labels.axes]
        if not (any(labels.extra_axes) and (alone or set(labels.extra_axes) & set(schema.dims))):
            place = coordinates if alone or labels.is_coordinate else variables
            place[labels.name or dims[0]] = xarray.Variable(dims, to_coordinate(labels), *_attrs_and_encoding(labels))
    dataset = xarray.Dataset(variables, coordinates, dict(metadata))
    return dataset[schema.attributes[0].name] if alone else dataset


def _attrs_and_encoding(labels: Labels) -> tuple[dict[str, Any], dict[str, Any]]:
    encoded = () if labels.type in NUMBERS else ("units", "calendar", "dtype")
    attrs = {key: value for key, value in labels.metadata.items() if key not in encoded}
    return attrs, {key: labels.metadata[key] for key in encoded[:2] if key in labels.metadata}
