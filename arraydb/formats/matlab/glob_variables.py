"""Finding the arrays of a .mat file that a glob matches, such as the elements of a cell array."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from ..variable_globs import is_glob
from .choose_variables import children, is_array, is_wrapped_array
from .values import MatFile, MatValue

Steps = list[tuple[str, MatValue]]


def matching_values(file: MatFile, glob: str) -> Iterator[tuple[str, Steps]]:
    """Each path, with its steps from the last wildcard on. The values are valid until the next is asked for."""
    first, *rest = glob.split("/")
    for name, head in file.heads.items():
        if fnmatchcase(name, first) and (rest or is_array(head) or head.has_fields):
            with file.open(name) as root:
                yield from _under(name, [(name, root)], rest)


def _under(path: str, steps: Steps, rest: Sequence[str]) -> Iterator[tuple[str, Steps]]:
    node = steps[-1][1]
    if not rest:
        # An element that is no array is reported when it is read, since leaving it out would lose a trial.
        if path.rpartition("/")[2].isdigit() or is_array(node.head) or is_wrapped_array(node.fields()):
            yield path, steps
        return
    for name, child in children(node).items():
        if fnmatchcase(name, rest[0]):
            below = f"{path}/{name}"
            yield from _under(below, [(below, child)] if is_glob(rest[0]) else [*steps, (name, child)], rest[1:])
