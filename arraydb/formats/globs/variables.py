"""Treating the variables that a glob matches like the files of a glob."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..contents import Gridded, LongForm, Matches
from ..names import distinct


class Parts(NamedTuple):
    what: str
    """What messages call them."""
    paths: Sequence[str]
    labels: Sequence[str]
    contents: Sequence[Gridded | LongForm]


def flattened(paths: Sequence[str], labels: Sequence[str], found: Sequence[Gridded | LongForm | Matches]) -> Parts:
    """The variables of several files are labelled as `file/variable`."""
    if files := [each for each in found if not isinstance(each, Matches)]:
        return Parts("files", paths, labels, files)
    entries = [
        (f"{path}/{variable}", f"{stem}/{label}" if found[1:] else label, contents)
        for path, stem, matches in zip(paths, labels, found, strict=True)
        if isinstance(matches, Matches)
        for label, (variable, contents) in matches.items()
    ]
    paths, labels, contents = zip(*entries, strict=True)
    return Parts("variables", paths, labels, _with_common_names(contents))


def _with_common_names(parts: Sequence[Gridded | LongForm]) -> Sequence[Gridded | LongForm]:
    """In one NetCDF group each length needs a dimension of its own, so `time_1` and `time_2` both become `time`.

    Names that differ in more than a number at the end are left as they are, and are then reported.
    """
    grids = [each for each in parts if isinstance(each, Gridded)]
    if len(grids) < len(parts) or len({len(each.schema.dims) for each in grids}) > 1:
        return parts
    by_mode = [set(names) for names in zip(*(each.schema.dims for each in grids), strict=True)]
    if sum(map(len, by_mode)) > len(set().union(*by_mode)):  # Some variable is transposed.
        return parts
    stems = [
        names if len(names) == 1 else {name.rstrip("0123456789").rstrip("_-") for name in names} for names in by_mode
    ]
    if any(len(each) > 1 for each in stems):
        return parts
    taken = [each.name for each in grids[0].schema.attributes]
    names = distinct([*taken, *(min(each) or f"d{mode}" for mode, each in enumerate(stems))])[len(taken) :]
    return [_renamed(each, names) for each in grids]


def _renamed(grid: Gridded, names: Sequence[str]) -> Gridded:
    dimensions = tuple(replace(each, name=name) for each, name in zip(grid.schema.dimensions, names, strict=True))
    return replace(grid, schema=replace(grid.schema, dimensions=dimensions))
