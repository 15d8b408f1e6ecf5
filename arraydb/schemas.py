"""Choosing the schema of a computed array: the names of its dimensions and attribute, and its chunk shape."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.typing import DTypeLike

from arraydb_storage import Attribute, Dimension, Schema
from arraydb_storage.grid import automatic_chunks
from arraydb_storage.schema.definition import type_name

COMPONENT = "component"


def plan_schema(
    dimensions: Sequence[Dimension], attributes: Sequence[Attribute], population: int | None = None
) -> Schema:
    """With automatic chunks."""
    chunks = automatic_chunks([each.length for each in dimensions], population=population)
    return Schema(tuple(dimensions), tuple(attributes), chunks, automatic=True)


class Names:
    """Hands out names that differ in more than letter case. One that is taken gains underscores."""

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}
        """For each, how many underscores it took to free it last time."""

    def free(self, name: str) -> str:
        given, length = name.casefold(), len(name)
        if underscores := self._taken.get(given):
            name += "_" * underscores
        while name.casefold() in self._taken:
            name += "_"
        self._taken[name.casefold()], self._taken[given] = 0, len(name) - length
        return name

    def labelled(self, dimension: Dimension) -> Dimension:
        """With free names for its further labels."""
        labels = (
            each if not each.name or (name := self.free(each.name)) == each.name else replace(each, name=name)
            for each in dimension.labels
        )
        return replace(dimension, labels=tuple(labels))


def derived_schema(dimensions: Sequence[Dimension], dtype: DTypeLike, attribute: str = "v") -> Schema:
    """A tensor's schema, with the dimensions' labels. A name that comes twice gains an underscore."""
    names = Names()
    named = [replace(each, name=names.free(each.name), unbounded=False) for each in dimensions]
    attributes = [Attribute(names.free(attribute), type_name(dtype))]
    return plan_schema(list(map(names.labelled, named)), attributes)


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "a scalar"
