"""Reading a file's coordinate variables, bounds and grid mappings as labels."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from arraydb_operators.expressions.casts import is_gregorian
from arraydb_operators.expressions.zones import tzinfo_of
from arraydb_storage import DataError, Labels, Vector
from arraydb_storage.schema.types import DTYPES, DURATIONS, NUMBERS, TIMES, zone_of
from arraydb_storage.schema.values import Values

from ..labelling import to_labels
from .masking_and_packing import NumberDecoder
from .read_state import Reading
from .times import is_duration, is_julian_then, is_time, time_scale, with_way_out
from .variable import OWN_TYPE, Variable, to_metadata

BYTES = {"dtype": "S1"}
"""In the metadata of text that the file held as bytes of no stated encoding, so that an export does the same."""


def label_dims(variable: Variable, array_dims: tuple[str, ...]) -> tuple[str, ...]:
    """Return a variable's dimensions, without the last one if classic NetCDF uses it for the characters of text."""
    spelled = variable.dtype == "S1" and variable.dims and variable.dims[-1] not in array_dims
    return variable.dims[:-1] if spelled else variable.dims


def read_labels(name: str, variable: Variable, order: int, reading: Reading, parent: Mapping[str, Any]) -> Labels:
    """Read a variable as labels with `order` axes. Bounds take the units of their `parent` coordinate."""
    values, metadata = variable.whole(), to_metadata(variable.attrs)
    if not variable.numeric:
        labels = to_labels(name, _texts(values, order, variable.attrs.get("_Encoding", "utf-8")))
        if labels.type == "text" and isinstance(fill := variable.attrs.get("_FillValue"), str):
            labels = labels.with_values(Vector(labels.values, np.asarray(labels.values == fill)))
        unencoded = variable.dtype.kind == "S" and "_Encoding" not in variable.attrs
        return replace(_as_marked(labels, variable), metadata=metadata | (BYTES if unencoded else {}))
    if "grid_mapping_name" in variable.attrs or "mesh_topology" in str(variable.attrs.get("cf_role")):
        return replace(to_labels(name, values), metadata=metadata)  # Its value is arbitrary, and seldom written.
    decoder = NumberDecoder(variable, reading.options.default_fill)
    vector = decoder.decode(Vector(values))
    if decoder.default_fill is not None and (count := int(np.count_nonzero(values == decoder.default_fill))):
        reading.count_default_fills(variable.fetch, count)
    metadata = {key: value for key, value in (metadata | decoder.validity()).items() if value is not None}
    numbers = Labels.of(name, decoder.dtype.name, vector, metadata)
    inherited = {key: parent[key] for key in ("units", "calendar", "dtype") if key in parent}
    attrs = {**inherited, **variable.attrs}
    if not (is_time(attrs) or is_duration(attrs)) or attrs.get(OWN_TYPE) in NUMBERS or not reading.options.decode_times:
        return numbers
    try:
        with nullcontext() if name else with_way_out():
            times, type = time_scale(attrs).decode_exactly(vector)
    except DataError as error:
        if not name:
            raise
        reading.notice(f"The coordinate '{name}' is kept as numbers: {error}.")
        return numbers
    type = "timestamp_standard" if is_julian_then(times, attrs) else type
    metadata = {key: value for key, value in metadata.items() if not (key == "dtype" and type in DURATIONS)}
    return _as_marked(Labels.of(name, type, times, metadata), variable)


def _texts(values: Values, order: int, encoding: Any) -> Values:
    """Decode bytes to text, and leave other values as they are."""
    if values.ndim > order:
        width = values.shape[-1]
        values = np.ascontiguousarray(values).view(f"S{width}")[..., 0] if width else np.zeros(values.shape[:-1], "S1")
    if values.dtype.kind not in "SO":
        return values
    try:
        items = [each.decode(str(encoding)) if isinstance(each, bytes) else each for each in values.ravel().tolist()]
    except (UnicodeError, LookupError):
        raise DataError(f"its text is not in the encoding {encoding}; name the right one in _Encoding") from None
    return np.fromiter(items, object, len(items)).reshape(values.shape)


def _as_marked(labels: Labels, variable: Variable) -> Labels:
    """Restore the date type, nanosecond type or time zone that our export recorded in the variable's attributes."""
    marked = variable.attrs.get(OWN_TYPE)
    if not isinstance(marked, str) or marked == labels.type:
        return labels
    are_times = marked in TIMES and is_gregorian(marked) and is_gregorian(labels.type)
    if not (are_times or {marked, labels.type} <= set(DURATIONS)):
        return labels
    if zone := zone_of(marked):
        tzinfo_of(zone)  # It refuses a zone that does not exist.
    values = labels.values.astype(DTYPES[marked])
    return replace(labels, type=marked, values=values) if np.array_equal(values, labels.values, True) else labels
