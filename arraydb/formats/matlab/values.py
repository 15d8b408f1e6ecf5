"""One interface to the values in a .mat file of any version.

Structs and cells hold further values, so a file is a tree.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from .classes import TYPES

Entries = Iterator[tuple[Sequence[Values], Values]]
"""Batches of non-zeros: their positions in each mode, and their values."""


class ValueHead(NamedTuple):
    """What is known of a value without reading it."""

    kind: str
    """MATLAB's class, such as "double", "char", "cell" or "struct"; or "sparse", "complex array" or "object"."""
    shape: Shape

    @property
    def is_numeric(self) -> bool:
        return self.kind in TYPES

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def has_fields(self) -> bool:
        return self.kind in ("struct", "object") and prod(self.shape) == 1

    @property
    def is_vector(self) -> bool:
        return sum(length != 1 for length in self.shape) <= 1


class MatValue:
    """One value. Which methods apply depends on its `head`."""

    head: ValueHead

    def fields(self) -> Mapping[str, "MatValue"]:
        """The fields of a lone struct or object. Anything else has none."""
        return {}

    def elements(self) -> Sequence["MatValue"]:
        """The elements of a cell array or a struct array, in column-major order. Anything else has none."""
        return []

    def numbers(self) -> Values:
        """All of a numeric array, or the codes of a char array, in MATLAB's shape."""
        raise NotImplementedError

    def tensor(self, shape: Shape) -> ChunkedArray:
        """Return a numeric array that is read from disk and outlives this value.

        `shape` may add or drop sides of length 1.
        """
        raise NotImplementedError

    def row_batches(self) -> Iterator[Values]:
        """The rows of a numeric matrix, some at a time."""
        raise NotImplementedError

    def entries(self) -> tuple[Type, Entries]:
        """The type and the non-zeros of a sparse matrix, with positions that count from 0."""
        raise NotImplementedError

    def texts(self) -> list[str] | None:
        """The rows of a char matrix or the elements of a cell array of text; `None` for anything else."""
        if self.head.kind == "char" and len(self.head.shape) == 2:
            return [_decoded(row).rstrip(" \0") for row in self.numbers()]
        if self.head.kind != "cell" or not self.head.is_vector:
            return None
        found = [each.text() for each in self.elements()]
        return None if None in found else [each or "" for each in found]

    def text(self) -> str | None:
        """One line of text, or "" for an empty value of any class; `None` for anything else."""
        if not self.head.size:
            return ""
        is_line = self.head.kind == "char" and self.head.shape[:-1] == (1,)
        return _decoded(self.numbers()[0]) if is_line else None


def _decoded(codes: Values) -> str:
    """MATLAB's characters are UTF-16, in which one beyond U+FFFF takes two. SciPy writes it as one."""
    text = codes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def codes_of(text: str, shape: Shape) -> Values:
    """The codes of a char array that holds `text` in column-major order."""
    encoding, dtype = ("utf-32-le", "<u4") if len(text) == prod(shape) else ("utf-16-le", "<u2")
    return np.frombuffer(text.encode(encoding), dtype).reshape(shape, order="F")


class MatFile(Protocol):
    @property
    def heads(self) -> Mapping[str, ValueHead]:
        """The variables, by name."""

    def fits(self, name: str) -> bool:
        """Whether the memory limit allows the variable to be opened."""

    def open(self, name: str) -> AbstractContextManager[MatValue]: ...
