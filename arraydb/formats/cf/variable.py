"""One variable of a NetCDF, HDF5 or Zarr file, and the attributes that say how it is stored."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from arraydb_storage import Box, Page
from arraydb_storage.grid import Shape, whole
from arraydb_storage.schema.values import Values

from ...metadata import PACKED
from ..schema_json import KEY, plain

OWN_TYPE = "arraydb_type"
"""The attribute in which an export records a type that the file has no way to say."""
COORDINATES = "coordinates"
"""As an `OWN_TYPE`: a dimension's coordinates, which are no labels."""
FILLS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset")
VALIDITY = ("valid_range", "valid_min", "valid_max")
ENCODING = {
    *(*FILLS, *PACKING, OWN_TYPE, KEY, PACKED, "coordinates", "_Unsigned", "_Encoding", "_ARRAY_DIMENSIONS"),
    *("_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict", "_IsNetcdf4", "_SuperblockVersion"),
    *("_Format", "_Codecs", "_Storage", "_ChunkSizes", "_DeflateLevel", "_Shuffle", "_Fletcher32", "_Endianness"),
    *("_NoFill", "_Filter"),
}
"""Attributes that describe how a file stores its values, and would be false of a copy."""


@dataclass(frozen=True)
class Variable:
    shape: Shape
    dtype: np.dtype[Any]
    fetch: Callable[[tuple[slice, ...]], Any]
    """The values as the file holds them."""
    dims: tuple[str, ...]
    """The path of each dimension, as in "group/time", or "" for one that has no name."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    chunks: Any = None
    default_fill: Any = None
    """In NetCDF, what cells that were never written hold if there is no `_FillValue`."""
    scales: Mapping[str, str] = field(default_factory=dict)
    """In HDF5, the paths of any dimension scales after the first of a dimension, each with the path of the first."""
    is_decoded: bool = False
    """Whether its values are already those that they stand for, whatever its attributes say."""
    is_compressed: bool = False
    is_link: bool = False
    """Whether it is only another name for a variable of the same file."""
    downloads: Callable[[Box], Iterable[Page]] | None = None
    """In a remote file, what must be downloaded to read a box."""

    def __getitem__(self, key: tuple[slice, ...]) -> Values:
        return np.asarray(self.fetch(key))

    def whole(self) -> Values:
        for page in self.downloads(whole(self.shape)) if self.downloads else ():
            page.prefetch()
        return self[tuple(slice(0, length) for length in self.shape)]

    @property
    def numeric(self) -> bool:
        return self.dtype.kind in "biuf"


def to_metadata(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Convert attributes to metadata, without the `dtype` by which xarray marks booleans."""
    kept = (key for key in attrs if key not in ENCODING and not (key == "dtype" and str(attrs[key]) == "bool"))
    return {str(key): plain(attrs[key]) for key in kept}
