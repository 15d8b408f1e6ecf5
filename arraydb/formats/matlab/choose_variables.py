"""Finding the arrays in a .mat file, also in the fields of its structs, and choosing among them."""

from collections.abc import Iterator, Mapping, Sequence

from arraydb_storage import DataError, NotFoundError, QueryError
from arraydb_storage.errors import suggest

from ..names import choose, listing
from .classes import DATASET, MODELS, SPTENSOR, TENSOR, not_an_array
from .values import MatFile, MatValue, ValueHead

_DEEPEST = 12
"""How far down structs are searched. The groups of a damaged HDF5 file may contain themselves."""
_WRAPPED = ValueHead("wrapped", (0, 0))
"""Stands for a tensor, an sptensor or a DataSet, which is taken for an array whatever its shape."""


def is_wrapped_array(fields: Mapping[str, MatValue]) -> bool:
    """Whether these are the fields of Tensor Toolbox's tensor or sptensor, or of PLS_Toolbox's DataSet."""
    numeric = {name for name, each in fields.items() if each.head.is_numeric}
    return numeric >= TENSOR or numeric >= SPTENSOR or fields.keys() >= DATASET


def choose_paths(file: MatFile, asked: Sequence[str] | None, own: Sequence[str]) -> list[str]:
    """The paths, such as `DS/X`, of the arrays that were asked for, or else of the one that is obvious."""
    if asked:
        return [_resolved(file, name.strip("/")) for name in asked]
    if own and all(name in file.heads for name in own):
        return list(own)
    arrays = _arrays_of(file)
    chosen = choose(None, file.heads, _likeliest(arrays), ())
    _refuse_vector_beside_cells(file, {name: arrays[name] for name in chosen})
    return chosen


def _refuse_vector_beside_cells(file: MatFile, chosen: Mapping[str, ValueHead]) -> None:
    """A vector with a value for each element of a cell array describes those, which may be the data."""
    for name, head in chosen.items():
        for other, cells in file.heads.items() if head is not _WRAPPED and head.is_vector else ():
            if cells.kind == "cell" and cells.size == head.size > 1:
                raise QueryError(
                    f"it holds the cell array '{other}' and the vector '{name}'; choose with variable '{name}', "
                    f"or with variable '{other}/*' and stack 'trial'"
                )


def descend(root: MatValue, path: str) -> list[tuple[str, MatValue]]:
    """The name and the node of each step from the variable `root` down to the end of `path`."""
    first, *rest = path.split("/")
    steps = [(first, root)]
    for part in rest:
        known = children(steps[-1][1])
        if (name := _match(part, known)) is None:
            above = "/".join(name for name, _ in steps)
            has = suggest(part, known) or (f"; it has {listing(known)}" if known else "")
            raise NotFoundError(f"'{above}' has no field '{part}'{has}")
        steps.append((name, known[name]))
    return steps


def children(node: MatValue) -> Mapping[str, MatValue]:
    """The fields of a struct, or else the elements of a cell or struct array, numbered from 1."""
    return node.fields() or {str(number): each for number, each in enumerate(node.elements(), 1)}


def _match(name: str, known: Mapping[str, object]) -> str | None:
    alike = [each for each in known if each.casefold() == name.casefold()]
    return name if name in known else alike[0] if len(alike) == 1 else None


def _resolved(file: MatFile, asked: str) -> str:
    """Return the full path of a requested array.

    A field may be named without its struct, and a struct means its one obvious array.
    """
    first, slash, rest = asked.partition("/")
    if (variable := _match(first, file.heads)) is None:
        return choose([asked], {**file.heads, **_arrays_of(file)}, [], ())[0]
    if not rest and not file.heads[variable].has_fields:
        return variable
    with file.open(variable) as root:
        steps = descend(root, variable + slash + rest)
        path, node = "/".join(name for name, _ in steps), steps[-1][1]
        if not node.head.has_fields or is_wrapped_array(node.fields()):
            return path
        arrays = {name: head for name, head in _arrays_under(path, node) if head.size != 1}
        if not arrays:
            raise not_an_array(path, node.head.kind, list(node.fields()))
    return choose(None, arrays, _likeliest(arrays), ())[0]


def _arrays_of(file: MatFile) -> dict[str, ValueHead]:
    arrays: dict[str, ValueHead] = {}
    for name, head in file.heads.items():
        if head.has_fields and file.fits(name):
            with file.open(name) as node:
                arrays.update(_arrays_under(name, node))
        elif head.has_fields:
            arrays[name] = _WRAPPED  # Choosing it explains how much memory it needs.
        elif is_array(head):
            arrays[name] = head
    return arrays


def _arrays_under(path: str, node: MatValue) -> Iterator[tuple[str, ValueHead]]:
    if is_array(node.head):
        yield path, node.head
    elif is_wrapped_array(fields := node.fields()):
        yield path, _WRAPPED
    elif node.head.kind == "struct" and not any(fields.keys() >= model for model in MODELS):
        # The fields of a model or of an unknown object are mere parts, and are read only by their full names.
        if path.count("/") > _DEEPEST:
            raise DataError(f"its structs are nested more than {_DEEPEST} deep; name an array with variable")
        for name, field in fields.items():
            yield from _arrays_under(f"{path}/{name}", field)


def is_array(head: ValueHead) -> bool:
    return head.is_numeric or head.kind in ("sparse", "complex array")


def _likeliest(arrays: Mapping[str, ValueHead]) -> list[str]:
    """Leave out lone numbers, settings in structs, and vectors that run along the one larger array."""
    larger = {name: head for name, head in arrays.items() if head is _WRAPPED or head.size > 1}
    if not larger:
        return [name for name in arrays if "/" not in name]
    grids = [name for name, head in larger.items() if not head.is_vector]
    variables = [name for name in larger if "/" not in name]
    if len(variables) == 1 and grids in ([], variables):
        return variables
    if len(grids) == 1:
        struct, sides = grids[0].rpartition("/")[0], larger[grids[0]].shape
        others = (head for name, head in larger.items() if name != grids[0])
        if struct or all(head.size in sides for head in others):
            return grids
    return grids + [name for name in larger if name not in grids]
