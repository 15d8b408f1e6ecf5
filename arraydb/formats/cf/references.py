"""Following the attributes by which variables name each other, to find the coordinates that belong to an array."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from posixpath import dirname, join, normpath
from typing import Any

from ..names import last_part
from .variable import OWN_TYPE, Variable

_NAMING = ("bounds", "climatology", "grid_mapping", "mesh", "geometry", "cell_measures", "formula_terms")
_ANCILLARY = "ancillary_variables"


def enclosing_groups(path: str) -> Iterator[str]:
    """List the groups around a variable, from the innermost to the root, which is ""."""
    while path:
        yield (path := dirname(path))


def resolve(name: str, origin: str, known: Collection[str]) -> str | None:
    """The variable that a name means in an attribute of `origin`. A bare name is sought in the enclosing groups."""
    if "/" in name:
        return found if (found := normpath(join("/", dirname(origin), name)).lstrip("/")) in known else None
    return next((join(group, name) for group in enclosing_groups(origin or name) if join(group, name) in known), None)


class References:
    def __init__(self, variables: Mapping[str, Variable], attrs: Mapping[str, Any], coordinates: Sequence[str]) -> None:
        self._variables = variables
        self._named = {path: list(self._named_by(path, each.attrs)) for path, each in variables.items()}
        self._global = {*coordinates, *(path for key, path in self._named_by("", attrs) if key == "coordinates")}
        self._claimed = {path for named in self._named.values() for _, path in named} | self._global
        self._claimed |= {path for each in variables.values() for path in each.scales}

    def _named_by(self, origin: str, attrs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        """A reference is a list of names with spaces between, or one name that has spaces of its own."""
        for key, text in attrs.items():
            if isinstance(text, str) and (
                key in (*_NAMING, _ANCILLARY) or key.endswith(("coordinates", "_connectivity"))
            ):
                # In "a: height", only "height" is a variable. In a grid mapping's "crs: x y", all are.
                names = [word.removesuffix(":") if key == "grid_mapping" else word for word in text.split()]
                found = (resolve(name, origin, self._variables) for name in dict.fromkeys([text, *names]))
                yield from ((key, path) for path in found if path and path != origin)

    @cached_property
    def coordinates(self) -> set[str]:
        """The variables that are auxiliary coordinates, as opposed to bounds, grid mappings and the like."""
        named = {path for named in self._named.values() for key, path in named if key == "coordinates"}
        scales = {path for each in self._variables.values() for path in each.scales}
        marked = {path for path, each in self._variables.items() if OWN_TYPE in each.attrs and " " in path}
        return named | scales | marked | self._global | set(filter(self.is_axis, self._variables))

    @cached_property
    def arrays(self) -> list[str]:
        """The variables that are data. Single numbers count only if there is nothing else."""
        data = [
            path
            for path, each in self._variables.items()
            if each.numeric and not (each.is_link or path in self._claimed or path in self.coordinates)
        ]
        return [path for path in data if self._variables[path].shape] or data

    def is_axis(self, path: str) -> bool:
        """Return whether this is a coordinate variable. Classic NetCDF text has an extra dimension of characters."""
        variable = self._variables[path]
        dims = variable.dims[:-1] if variable.dtype == "S1" and len(variable.dims) == 2 else variable.dims
        return len(dims) == 1 and last_part(dims[0]) == last_part(path)

    def axis_of(self, dim: str, length: int, origin: str) -> str | None:
        """The coordinate variable of a dimension: the nearest to the variable `origin`, or the attached scale."""
        nearby = [*(join(group, last_part(dim)) for group in enclosing_groups(origin)), dim] if dim else []
        fitting = (path for path in nearby if path in self._variables and self.is_axis(path))
        return next(
            (x for x in fitting if (self._variables[x].dims[0], self._variables[x].shape[0]) == (dim, length)), None
        )

    def parent_of_bounds(self, path: str) -> str | None:
        return self._parents.get(path)

    @cached_property
    def _parents(self) -> dict[str, str]:
        named = ((origin, *each) for origin, found in self._named.items() for each in found)
        return {path: origin for origin, key, path in named if key in ("bounds", "climatology")}

    def reached_from(self, origins: Sequence[str]) -> list[str]:
        """These variables, and all that they name, directly or through others. Ancillary data is not followed."""
        found = dict.fromkeys(origins)
        for origin in (waiting := list(origins)):
            variable = self._variables[origin]
            axes = (self.axis_of(*each, origin) for each in zip(variable.dims, variable.shape, strict=True))
            named = (path for key, path in self._named[origin] if key != _ANCILLARY)
            for path in filter(None, (*axes, *variable.scales, *named)):
                if path not in found:
                    found[path] = None
                    waiting.append(path)
        return list(found)

    def shared_with(self, chosen: Sequence[str], is_whole_file: bool) -> list[str]:
        """Return the variables that belong to some arrays although the arrays do not name them.

        These are the coordinates on the arrays' dimensions, and variables that nothing names. One on other dimensions
        is taken only if no other array in the file could own it.
        """
        dims, groups = set(self._variables[chosen[0]].dims), set(enclosing_groups(chosen[0]))
        data = () if is_whole_file else set(self.arrays)

        def belongs(path: str, variable: Variable) -> bool:
            own = set(variable.dims[: -1 if variable.dtype == "S1" else None])
            if dirname(path) not in groups or path in chosen or path in data or variable.is_link or "" in own:
                return False
            if path in self._claimed and path not in self._global:
                return path in self.coordinates and bool(own) and own <= dims
            return is_whole_file or own <= dims

        return [path for path, variable in self._variables.items() if belongs(path, variable)]

    def ancillary_to(self, chosen: Sequence[str]) -> list[str]:
        return [path for origin in chosen for key, path in self._named[origin] if key == _ANCILLARY]
