"""Choosing the variables to import from a file, and making one array of them with their coordinates and attributes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from posixpath import dirname
from typing import Any

from arraydb_storage import Attribute, DataError, Dimension, QueryError
from arraydb_storage.schema.label_placement import PlacedLabels, attached
from arraydb_storage.system.sizes import format_size

from ...labels.matching import counts_from
from ...metadata import PACKED, separated
from ..contents import Gridded, Matches
from ..globs.common_types import widened
from ..names import choose, distinct, last_part, listing
from ..schema_json import KEY, Description, automatic_schema, described, named_schema
from ..variable_globs import attribute_names, globs_in, matching_paths
from .coordinates import label_dims, read_labels
from .decoded_variables import decoded_cells
from .masking_and_packing import NumberDecoder
from .read_state import Reading
from .references import References, enclosing_groups
from .variable import COORDINATES, OWN_TYPE, Variable, to_metadata


@dataclass(frozen=True)
class Dataset:
    variables: Mapping[str, Variable]
    """By their paths, as in "group/name"."""
    attrs: Mapping[str, Any]
    unlimited: Collection[str] = ()
    """The dimensions that may grow."""
    group_attrs: Mapping[str, Mapping[str, Any]] | None = None
    """By the paths of the groups below the root."""
    unreadable: Sequence[str] = ()
    """Entries of the file that are no variables, such as links that lead nowhere."""
    coordinates: Sequence[str] = ()
    """Variables that are known to be coordinates, whether or not an attribute names them."""

    @cached_property
    def references(self) -> References:
        return References(self.variables, self.attrs, self.coordinates)

    def read_or_match(self, reading: Reading) -> Gridded | Matches:
        """Read the chosen variables, or each of those that a glob matches."""
        if not (globs := globs_in(reading.options.variable, self.variables)):
            return self.read(reading)
        matches = Matches()
        for label, paths in matching_paths(globs, self.references.arrays).items():
            found = self._read(paths, None, reading)
            names = distinct([*found.schema.dims, *attribute_names(globs)])[len(found.schema.dims) :]
            attributes = [replace(each, name=name) for each, name in zip(found.schema.attributes, names, strict=True)]
            matches[label] = paths[0], replace(found, schema=replace(found.schema, attributes=tuple(attributes)))
        return matches

    def read(self, reading: Reading) -> Gridded:
        own = described(self.attrs.get(KEY))
        names = choose(reading.options.variable, self.variables, self.references.arrays, own.names if own else ())
        return self._read(names, own, reading)

    def _read(self, names: Sequence[str], own: Description | None, reading: Reading) -> Gridded:
        chosen = [self.variables[name] for name in names]
        for name, variable in zip(names, chosen, strict=True):
            if not variable.numeric:
                raise DataError(f"'{name}' holds {variable.dtype.name} values, and an array holds real numbers")
            if (variable.dims, variable.shape) != (chosen[0].dims, chosen[0].shape):
                raise QueryError(f"'{name}' and '{names[0]}' lie on different grids; read them apart")
        # Our own exports leave no cell unwritten.
        decoders = [NumberDecoder(each, reading.options.default_fill and not own) for each in chosen]
        array = decoded_cells(decoders, reading)
        dimensions = self._dimensions(names[0], own)
        taken = [each.name for each in dimensions]
        attributes = [
            Attribute("v" if last_part(name) in taken else last_part(name), type, None, _metadata(decoder))
            for name, type, decoder in zip(names, array.types, decoders, strict=True)
        ]
        dimensions = [self._with_axis(each, names[0], mode, reading) for mode, each in enumerate(dimensions)]
        axes = [PlacedLabels(labels, (mode,)) for mode, each in enumerate(dimensions) for labels in each.labels]
        placed = [*axes, *self._labels(names, reading)]
        dims, labelled = attached(placed, dimensions, attributes)
        schema = named_schema(dims, [each.name for each in attributes], array.types, own)
        recorded, shared = separated(*own) if own else (schema, {})
        known = {each.name: each.metadata or {} for each in recorded.attributes}
        complete = [
            replace(each, metadata={**(found.metadata or {}), **known.get(name, {})}, labels=found.labels)
            for name, each, found in zip(names, schema.attributes, labelled, strict=True)
        ]
        metadata = {**self._file_metadata(names[0]), **shared}
        for entries in (metadata, *(each.metadata or {} for each in complete), *(x.labels.metadata for x in placed)):
            for key in (key for key, value in entries.items() if "\N{REPLACEMENT CHARACTER}" in str(value)):
                reading.notice(f"The attribute '{key}' is not UTF-8 text, so some of its characters are lost.")
        return Gridded(automatic_schema(schema.dimensions, complete), array, metadata)

    def _dimensions(self, name: str, own: Description | None) -> list[Dimension]:
        """Return the dimensions, without labels. Two with one name are called after their groups: `emission/nm`.

        Two of the same name are told apart by their groups, as in `emission/nm`.
        """
        variable = self.variables[name]
        short = [last_part(dim) or f"d{mode}" for mode, dim in enumerate(variable.dims)]
        recorded = {each.name: each for each in own.schema.dimensions} if own else {}
        dimensions = []
        for dim, name, length in zip(variable.dims, short, variable.shape, strict=True):
            alike = {other for other in variable.dims if last_part(other) == name}
            name = last_part(dirname(dim)) or name if len(alike) > 1 else name
            if (known := recorded.get(name)) and known.length == length:
                dimensions.append(Dimension(name, length, known.start, known.unbounded))
            else:
                dimensions.append(Dimension(name, length, unbounded=dim in self.unlimited))
        return dimensions

    def _with_axis(self, dimension: Dimension, name: str, mode: int, reading: Reading) -> Dimension:
        """Return the dimension, labelled with the values of its coordinate variable."""
        path = self.references.axis_of(self.variables[name].dims[mode], dimension.length, name)
        if path is None:
            return dimension
        is_unwanted = dimension.name in reading.options.drop_labels  # It is read only for the names of its bounds.
        numbers_only = Reading(replace(reading.options, decode_times=False)) if is_unwanted else reading
        labels = read_labels("", self.variables[path], 1, numbers_only, {})
        values = labels.values
        if self.variables[path].attrs.get(OWN_TYPE) == COORDINATES and len(values) and counts_from(values, values[0]):
            return replace(dimension, start=int(values[0]))
        if labels.null is not None and values.dtype.kind in "biu":  # As NaN, a missing number matches no other.
            labels = labels.with_values(widened(labels.vector, "float64"), "float64")
        return replace(dimension, labels=(labels,))

    def _labels(self, names: Sequence[str], reading: Reading) -> list[PlacedLabels]:
        """Read the variables that belong to the arrays as labels. A notice names those that cannot be read."""
        references, first = self.references, self.variables[names[0]]
        is_whole_file = set(references.arrays) <= set(names)
        axes = [references.axis_of(*each, names[0]) for each in zip(first.dims, first.shape, strict=True)]
        placed = []
        shared = references.reached_from(references.shared_with(names, is_whole_file))
        reached = [references.reached_from([name]) for name in names]
        others = dict.fromkeys(path for found in (*reached, shared) for path in found if path not in (*names, *axes))
        for path, name in zip(others, distinct(map(last_part, others)), strict=True):
            owners = () if path in shared else tuple(number for number, found in enumerate(reached) if path in found)
            try:
                placed.append(self._further_labels(path, name, first, reading)._replace(attributes=owners))
            except DataError as error:
                reading.notice(f"The variable '{path}' is left out: {error}.")
        unused = [path for path, each in self.variables.items() if not each.is_link] if is_whole_file else []
        unused += [*references.ancillary_to(names), *(self.unreadable if is_whole_file else ())]
        if left := [path for path in dict.fromkeys(unused) if path not in (*names, *axes, *others)]:
            reading.notice(f"Left out, as no part of '{names[0]}': {listing(left)}. The option variable reads others.")
        return placed

    def _further_labels(self, path: str, name: str, array: Variable, reading: Reading) -> PlacedLabels:
        variable = self.variables[path]
        dims = label_dims(variable, array.dims)
        modes = tuple(array.dims.index(dim) for dim in dims if dim and dim in array.dims)
        lengths = [length for dim, length in zip(dims, variable.shape, strict=False) if dim and dim in array.dims]
        if "" in dims or len(set(modes)) < len(modes) or lengths != [array.shape[mode] for mode in modes]:
            raise DataError("its dimensions do not fit the array's")
        is_plain, nbytes = len(dims) == len(modes) == 1, prod(variable.shape) * variable.dtype.itemsize
        if not (is_plain or reading.has_room(name, nbytes)):
            raise DataError(
                f"labels are held in memory, and its {format_size(nbytes)} would take them past a quarter of "
                "memory_limit; raise that, or import it as an array of its own"
            )
        parent = self.variables.get(self.references.parent_of_bounds(path) or "")
        labels = replace(
            read_labels(name, variable, len(dims), reading, parent.attrs if parent else {}),
            extra_axes=() if len(dims) == len(modes) else tuple("" if x in array.dims else last_part(x) for x in dims),
            is_coordinate=path in self.references.coordinates,
        )
        return PlacedLabels(labels if is_plain else reading.shared(labels), modes)

    def _file_metadata(self, name: str) -> dict[str, Any]:
        """Merge the attributes of the file and of the groups around a variable. Inner groups take precedence."""
        groups = [(self.group_attrs or {}).get(group, {}) for group in enclosing_groups(name)]
        return {key: value for attrs in (self.attrs, *groups[::-1]) for key, value in to_metadata(attrs).items()}


def _metadata(decoder: NumberDecoder) -> dict[str, Any]:
    found = to_metadata(decoder.variable.attrs) | decoder.validity() | {PACKED: decoder.recorded_packing}
    return {key: value for key, value in found.items() if value is not None}
