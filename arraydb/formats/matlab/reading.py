"""Reading the chosen arrays of a .mat file, with the labels that lie beside them."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ..contents import Gridded, LongForm, Matches
from ..files.source import Scratch, Source, each_source
from ..names import distinct, last_part, listing
from ..options import ReadOptions
from ..schema_json import KEY, Description, described, from_tensors, named_schema, unnamed
from ..sparse_entries import SpilledEntries
from ..variable_globs import attribute_names, globs_in, matching_paths
from . import version5, version73
from .axis_labels import Annotations, split_rest
from .choose_variables import choose_paths, descend, is_wrapped_array
from .classes import DATASET, SPTENSOR, TENSOR, TYPES, not_an_array, size_of, true_shape
from .dataset_object import claimed_shape, dataset_annotations
from .glob_variables import matching_values
from .struct_labels import annotations_beside
from .values import Entries, MatFile, MatValue


class _Sparse(NamedTuple):
    gathered: SpilledEntries
    shape: Shape
    base: int
    type: Type


def read_all(sources: Sequence[Source], options: ReadOptions, run: Run) -> list[Gridded | LongForm | Matches]:
    """The files of a glob share one notice of what was left out."""
    results = each_source(sources, lambda source: _read(source, options, run), run)
    if left_out := {source.path: names for source, (_, names) in zip(sources, results, strict=True) if names}:
        where = f"'{next(iter(left_out))}'" + " and the files like it" * (len(sources) > 1)
        message = "In %s, these were left out: %s. The option variable reads those that are numbers."
        logging.getLogger("arraydb").warning(message, where, listing(dict.fromkeys(chain(*left_out.values()))))
    return [contents for contents, _ in results]


def _read(source: Source, options: ReadOptions, run: Run) -> tuple[Gridded | LongForm | Matches, list[str]]:
    """Return the array, and the names of what was left out."""
    with open(source.absolute, "rb") as stream:
        is_hdf5 = os.pread(stream.fileno(), 4, version73.USER_BLOCK) == b"\x89HDF"
    file: MatFile = version73.Version73File(source, run) if is_hdf5 else version5.Version5File(source, run)
    if globs := globs_in(options.variable, file.heads):
        return _read_matches(file, globs, source.scratch)
    own = _description(file)
    paths = choose_paths(file, options.variable, own.names if own else ())
    names, arrays, notes = distinct(map(_attribute_name, paths)), [], []
    for path in paths:
        with file.open(path.partition("/")[0]) as root:
            claimed = own.schema.shape if own and path in own.names else None
            array, annotations = _read_path(descend(root, path), paths, claimed, source.scratch)
        arrays.append(array)
        notes.append(annotations)
    left_out = [name for each in notes if each for name in each.left_out]
    left_out += _other_variables(file, paths, arrays[0].shape, all_of_them=not options.variable)
    return _assembled(paths, names, arrays, notes, own), left_out


def _read_matches(file: MatFile, globs: Sequence[str], scratch: Scratch) -> tuple[Matches, list[str]]:
    """Each variable is opened once for each glob, however many of its elements match."""
    leaves = attribute_names(globs)
    read = {
        path: _read_path(steps, [f"{path.rpartition('/')[0]}/{leaf}" for leaf in leaves], None, scratch)
        for glob in globs
        for path, steps in matching_values(file, glob)
    }
    matches = Matches()
    for label, paths in matching_paths(globs, read).items():
        arrays, notes = zip(*(read[path] for path in paths), strict=True)
        matches[label] = paths[0], _assembled(paths, distinct(leaves), arrays, notes, None)
    return matches, [name for _, notes in read.values() if notes for name in notes.left_out]


def _assembled(
    paths: Sequence[str],
    names: Sequence[str],
    arrays: Sequence[ChunkedArray | _Sparse],
    notes: Sequence[Annotations | None],
    own: Description | None,
) -> Gridded | LongForm:
    """One array, with an attribute for each path."""
    if annotations := next(filter(None, notes), None):
        own = Description(named_schema(annotations.dimensions, names[:1], ["float64"]), annotations.metadata)
    for path, name, array in zip(paths, names, arrays, strict=True):
        if isinstance(array, _Sparse):
            if len(paths) > 1:
                raise QueryError(f"'{path}' is sparse, and must be read alone")
            known = own if own and name in own.names else None
            return array.gathered.long_form(array.shape, array.base, name, array.type, known)
    _check_same_labels(paths, notes)
    dense = {name: array for name, array in zip(names, arrays, strict=True) if isinstance(array, ChunkedArray)}
    return from_tensors(dense, own)


def _description(file: MatFile) -> Description | None:
    if KEY not in file.heads or file.heads[KEY].kind != "char":
        return None
    with file.open(KEY) as node:
        return described("".join(node.texts() or ()))


def _attribute_name(path: str) -> str:
    """An element of a cell array, such as `runs/2`, is named after that array."""
    return next(part for part in reversed(path.split("/")) if not part.isdigit() or part == path)


def _read_path(
    steps: Sequence[tuple[str, MatValue]], chosen: Sequence[str], claimed: Shape | None, scratch: Scratch
) -> tuple[ChunkedArray | _Sparse, Annotations | None]:
    if len(steps) > 1 and steps[-1][0] == "data" and steps[-2][1].fields().keys() >= DATASET:
        steps = steps[:-1]
    path, node = "/".join(name for name, _ in steps), steps[-1][1]
    fields = node.fields()
    if fields.keys() >= DATASET:
        array = _array(f"{path}/data", fields["data"], claimed_shape(fields["data"].head.shape, fields), scratch)
        return array, _under(path, dataset_annotations(array.shape, _without(fields, "data")))
    if is_wrapped_array(fields):
        array = _toolbox_tensor(path, fields, scratch)
        rest = split_rest(_without(fields, *TENSOR, *SPTENSOR))
        if any(rest):
            return array, _under(path, Annotations(unnamed(array.shape), *rest))
    else:
        array = _array(path, node, claimed, scratch)
    if len(steps) == 1 or not (beside := steps[-2][1].fields()):
        return array, None
    struct = path.rpartition("/")[0]
    others = _without(beside, *(last_part(each) for each in chosen if each.rpartition("/")[0] == struct))
    if node.head.is_numeric and node.head.is_vector:  # The vectors beside it are as likely to be data as to be axes.
        return array, _under(struct, Annotations(unnamed(array.shape), *split_rest(others)))
    return array, _under(struct, annotations_beside(array.shape, others))


def _without(fields: Mapping[str, MatValue], *names: str) -> dict[str, MatValue]:
    return {name: field for name, field in fields.items() if name not in names}


def _under(path: str, annotations: Annotations) -> Annotations:
    return annotations._replace(left_out=[f"{path}/{name}" for name in annotations.left_out])


def _array(path: str, node: MatValue, claimed: Shape | None, scratch: Scratch) -> ChunkedArray | _Sparse:
    if node.head.kind == "sparse":
        type, entries = node.entries()
        return _gathered(entries, node.head.shape, 0, type, scratch)
    if not node.head.is_numeric:
        raise not_an_array(path, node.head.kind, list(node.fields()) or ["1"] * bool(node.elements()))
    return node.tensor(true_shape(node.head.shape, claimed))


def _toolbox_tensor(path: str, fields: Mapping[str, MatValue], scratch: Scratch) -> ChunkedArray | _Sparse:
    shape = size_of(fields["size"].numbers())
    if not fields.keys() >= SPTENSOR:
        return _array(path, fields["data"], shape, scratch)
    subs, vals = fields["subs"], fields["vals"]
    count = vals.head.size
    if count and (subs.head.shape != (count, len(shape)) or not vals.head.is_vector):
        raise DataError("its coordinates and its values differ in number")
    values = vals.row_batches() if vals.head.shape[0] == count else _in_batches_of(vals, subs)
    batches = zip(subs.row_batches(), values, strict=True) if count else ()
    entries = ((list(positions.T), values.ravel()) for positions, values in batches)
    return _gathered(entries, shape, 1, TYPES[vals.head.kind], scratch)


def _in_batches_of(row: MatValue, subs: MatValue) -> Iterator[Values]:
    """SciPy saves a vector of values as a row, where MATLAB has a column."""
    values, start = row.numbers().ravel(), 0
    for batch in subs.row_batches():
        yield values[start : (start := start + len(batch))]


def _gathered(entries: Entries, shape: Shape, base: int, type: Type, scratch: Scratch) -> _Sparse:
    gathered = SpilledEntries(len(shape), scratch)
    for positions, values in entries:
        gathered.add(positions, values)
    return _Sparse(gathered, shape, base, type)


def _other_variables(file: MatFile, paths: Sequence[str], shape: Shape, *, all_of_them: bool) -> list[str]:
    """Someone who names a variable knows of the others, but may expect a vector that fits a mode to label it."""
    used = {KEY, *(path.partition("/")[0] for path in paths)}
    return [
        name
        for name, head in file.heads.items()
        if name not in used and (all_of_them or (head.is_numeric and head.is_vector and 1 < head.size in shape))
    ]


def _check_same_labels(paths: Sequence[str], notes: Sequence[Annotations | None]) -> None:
    """Variables that are read together become attributes of one array, so their cells must mean the same."""
    labelled = [(path, each.dimensions) for path, each in zip(paths, notes, strict=True) if each]
    for path, dimensions in labelled[1:]:
        first, expected = labelled[0]
        if [each.labels for each in dimensions] != [each.labels for each in expected]:
            raise QueryError(f"'{path}' and '{first}' have different labels; read them apart")
