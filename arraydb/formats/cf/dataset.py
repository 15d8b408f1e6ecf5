"""Choosing among a file's variables, and finding the labels of their dimensions."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from arraydb_operators.array.foreign import ForeignArray
from arraydb_operators.cells.array import CellArray
from arraydb_operators.cells.views import Cells
from arraydb_operators.run import Run
from arraydb_storage import DataError, Dimension, Labels, LimitError, QueryError, Vector
from arraydb_storage.memory import format_size
from arraydb_storage.types import NUMBERS

from ..contents import Gridded
from ..decoded import Decoded, Decoder
from ..description import KEY, Description, described, named_schema, plain
from ..labelling import counts_from, labelled, to_labels
from ..names import choose, last_part
from ..options import ReadOptions
from .variable import COORDINATES, ENCODING, OWN_TYPE, Variable, decoder

_REFERENCES = ("bounds", "climatology", "grid_mapping", "ancillary_variables", "cell_measures", "formula_terms")


@dataclass(frozen=True)
class Dataset:
    variables: Mapping[str, Variable]
    """By their paths, as in "group/name"."""
    attrs: Mapping[str, Any]
    decoded: bool = False
    """Whether the values are already those that they stand for."""
    unlimited: Sequence[str] = ()
    """The dimensions that may grow."""

    @cached_property
    def arrays(self) -> list[str]:
        """The variables that are data, rather than coordinates, bounds and the like."""
        serving = self._auxiliary | self._referred_to(lambda key: key in _REFERENCES or key.endswith("_connectivity"))
        numeric = {name: each for name, each in self.variables.items() if each.numeric and not _is_axis(name, each)}
        data = [name for name in numeric if last_part(name) not in serving]
        return [name for name in data if numeric[name].shape] or data

    @cached_property
    def _auxiliary(self) -> set[str]:
        return self._referred_to(lambda key: key.endswith("coordinates"))

    def _referred_to(self, refers: Callable[[str], bool]) -> set[str]:
        """A reference is a list of names with spaces between, or one name that has spaces of its own."""
        holders = (self.attrs, *(each.attrs for each in self.variables.values()))
        texts = [text for attrs in holders for key, text in attrs.items() if refers(key) and isinstance(text, str)]
        return {last_part(name) for text in texts for name in (text, *text.split())}

    def read(self, options: ReadOptions, run: Run | None) -> Gridded:
        own = described(self.attrs.get(KEY))
        names = choose(options.variable, self.variables, self.arrays, own.names if own else ())
        chosen = [self.variables[name] for name in names]
        for name, variable in zip(names, chosen, strict=True):
            if not variable.numeric:
                raise DataError(f"'{name}' holds {variable.dtype.name} values, and an array holds real numbers")
            if (variable.dims, variable.shape) != (chosen[0].dims, chosen[0].shape):
                raise QueryError(f"'{name}' and '{names[0]}' lie on different grids; read them apart")
        array = _cells(chosen, [self._decoder(each, options) for each in chosen], run)
        dimensions = [self._dimension(names, mode, own, options) for mode in range(array.order)]
        attributes = ["v" if last_part(name) in chosen[0].dims else last_part(name) for name in names]
        schema = named_schema(dimensions, attributes, array.types, own)
        found = [to_metadata(each.attrs) for each in chosen]
        if len(chosen) > 1:
            found = [
                to_metadata(self.attrs)
                | {a.name: each for a, each in zip(schema.attributes, found, strict=True) if each}
            ]
        return Gridded(schema, array, {**found[0], **(own.metadata if own and own.names == names else {})})

    def _decoder(self, variable: Variable, options: ReadOptions) -> Decoder | None:
        return decoder(variable, options.decode_times) if variable.numeric and not self.decoded else None

    def _dimension(self, names: Sequence[str], mode: int, own: Description | None, options: ReadOptions) -> Dimension:
        first = self.variables[names[0]]
        dim, length, group = first.dims[mode], first.shape[mode], names[0].rpartition("/")[0]
        along = {name: each for name, each in self.variables.items() if dim and _lies_along(each, dim, length)}
        # Of variables with one name, that in the nearest enclosing group comes last, and wins.
        nearest = sorted(along, key=lambda name: (group.startswith(name.rpartition("/")[0]), len(name)))
        found = {last_part(name): along[name] for name in nearest}
        axis = found.pop(dim, None)
        further = [
            labels
            for name, variable in along.items()
            if found.get(last_part(name)) is variable and name not in names
            if last_part(name) in self._auxiliary or (OWN_TYPE in variable.attrs and not (own and name in own.names))
            for labels in self._further_labels(last_part(name), variable, options)
        ]
        labels = [self._labels("", axis, options), *further] if axis else further
        own_type = axis.attrs.get(OWN_TYPE) if axis else None
        if own_type == COORDINATES and length and counts_from(labels[0].values, int(labels[0].values[0])):
            dimension = Dimension(dim, length, int(labels[0].values[0]), labels=tuple(further))
        elif own_type:
            dimension = Dimension(dim, length, labels=tuple(labels))
        else:
            dimension = labelled(dim or f"d{mode}", length, labels)
        recorded = next((each for each in own.schema.dimensions if each.name == dim), None) if own else None
        if recorded and recorded.length == length:
            return replace(dimension, start=recorded.start, unbounded=recorded.unbounded)
        return replace(dimension, unbounded=dim in self.unlimited)

    def _further_labels(self, name: str, variable: Variable, options: ReadOptions) -> Iterable[Labels]:
        """An auxiliary coordinate that cannot be labels is no reason to refuse the array."""
        try:
            return [self._labels(name, variable, options)]
        except DataError as error:
            logging.getLogger("arraydb").warning("The coordinate '%s' is left out: %s.", name, error)
            return []

    def _labels(self, name: str, variable: Variable, options: ReadOptions) -> Labels:
        values = variable.whole()
        if values.ndim == 2:
            values = np.array([row.tobytes().rstrip(b"\0") for row in values], object)
        if (decoding := self._decoder(variable, options)) is None:
            return to_labels(name, values)
        values, null = decoding.decode(Vector(values))
        if null is None or not null.any():
            return Labels(name, decoding.type, values)
        if decoding.type not in NUMBERS:
            raise DataError(f"some times of '{variable.dims[0]}' are missing; give decode_times false to read numbers")
        return Labels(name, "float64", np.where(null, np.nan, values))


def _is_axis(name: str, variable: Variable) -> bool:
    return variable.dims == (last_part(name),)


def _lies_along(variable: Variable, dim: str, length: int) -> bool:
    """Classic NetCDF holds text as characters, in a dimension of their own."""
    order = 2 if variable.dtype == "S1" and len(variable.shape) == 2 else 1
    return len(variable.shape) == order and (variable.dims[0], variable.shape[0]) == (dim, length)


def to_metadata(attrs: Mapping[str, Any]) -> dict[str, Any]:
    kept = (key for key in attrs if key not in ENCODING and key != KEY and not key.startswith("_"))
    return {key: plain(attrs[key]) for key in kept}


def _cells(variables: Sequence[Variable], decoders: Sequence[Decoder | None], run: Run | None) -> CellArray:
    if not any(each and each.nullable for each in decoders):
        return Cells(*map(foreign_tensor, map(_decoded, variables, decoders), [run] * len(variables)))
    stored = Cells(*(foreign_tensor(each, run) for each in variables))
    unchanged = (Decoder(type, False, lambda vector: vector) for type in stored.types)
    return Decoded(stored, [each or other for each, other in zip(decoders, unchanged, strict=True)])


def _decoded(variable: Variable, decoding: Decoder | None) -> Variable:
    if decoding is None:
        return variable
    return replace(variable, dtype=np.dtype(decoding.type), fetch=lambda key: decoding.decode(Vector(variable[key]))[0])


def foreign_tensor(variable: Variable, run: Run | None) -> ForeignArray:
    """With a `run`, chunks that its memory could not hold are refused."""
    tensor = ForeignArray(variable)
    nbytes = tensor.chunk_cells * tensor.dtype.itemsize
    if run and nbytes > run.reservation.pool.capacity // 2:
        raise LimitError(
            f"its chunks of {format_size(nbytes)} are decoded whole; set memory_limit to twice that or more"
        )
    return tensor
