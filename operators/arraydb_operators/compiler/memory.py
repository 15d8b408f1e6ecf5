"""NumPy arrays as a kernel sees them, and the loads and stores of their elements. No access is checked for bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .functions import lane_numbers
from .listing import listing
from .values import BOOL, INT64, Operand, Value, as_value, constant, llvm_type

Index = Value | int


@dataclass(frozen=True)
class Pointer:
    """The address of an element. A vector is that element and its successors."""

    address: str
    dtype: np.dtype[Any]
    owner: str = ""
    """The name of the array argument that it points into."""
    step: Value | None = None
    """The bytes from one lane of a vector to the next, unless they are contiguous."""

    def moved(self, offset: Index) -> "Pointer":
        """`offset` counts bytes."""
        moved = f"getelementptr i8, ptr {self.address}, i64 {as_value(offset).astype(INT64).name}"
        return replace(self, address=listing().assign(moved))

    def aligned(self, boundary: int) -> "Pointer":
        """The first address from here on that is a multiple of `boundary`, which is a power of two."""
        return self.moved(-Value(listing().assign(f"ptrtoint ptr {self.address} to i64"), INT64) & (boundary - 1))

    def __add__(self, elements: Index) -> "Pointer":
        return self.moved(as_value(elements).astype(INT64) * (self.dtype.itemsize if self.step is None else self.step))

    def load(self, lanes: int | None = None, mask: Value | None = None) -> Value:
        """The lanes that `mask` leaves out are not read, and are 0."""
        if lanes and self.step is not None:
            return self.gather(lane_numbers(lanes) * self.step, mask)
        if mask is None:
            name = listing().assign(f"load {llvm_type(self._stored, lanes)}, ptr {self.address}, align 1")
            return Value(name, self._stored, lanes).astype(self.dtype)
        return self._masked_load("load", "p0", ("ptr", self.address), mask)

    def store(self, value: Operand, mask: Value | None = None) -> None:
        """The lanes that `mask` leaves out are not written."""
        code, value = listing(), as_value(value, self.dtype).astype(self.dtype).astype(self._stored)
        code.written.add(self.owner)
        if value.lanes and self.step is not None:
            name, target = (
                f"scatter.{value.suffix}.v{value.lanes}p0",
                self._spread(lane_numbers(value.lanes) * self.step),
            )
            mask = constant(True).broadcast(value.lanes) if mask is None else mask
        elif mask is not None:
            value = value.broadcast(mask.lanes)
            name, target = f"store.{value.suffix}.p0", ("ptr", self.address)
        else:
            code.lines.append(f"store {value.type} {value.name}, ptr {self.address}, align 1")
            return
        code.call("void", f"llvm.masked.{name}", value.argument, target, ("i32", "1"), mask.argument)

    def gather(self, offsets: Value, mask: Value | None = None) -> Value:
        """The elements at a vector of offsets, which count bytes."""
        mask = constant(True).broadcast(offsets.lanes) if mask is None else mask
        return self._masked_load("gather", f"v{offsets.lanes}p0", self._spread(offsets), mask)

    def prefetch(self, level: int = 1) -> None:
        """Begin to bring this address into the cache of that level. Any address is safe."""
        hints = [("i32", str(hint)) for hint in (0, 4 - level, 1)]  # For reading; how near; of data.
        listing().call("void", "llvm.prefetch.p0", ("ptr", self.address), *hints)

    @property
    def _stored(self) -> np.dtype[Any]:
        return np.dtype(np.uint8) if self.dtype == BOOL else self.dtype

    def _spread(self, offsets: Value) -> tuple[str, str]:
        addresses = listing().assign(f"getelementptr i8, ptr {self.address}, {' '.join(offsets.argument)}")
        return f"<{offsets.lanes} x ptr>", addresses

    def _masked_load(self, kind: str, pointer_suffix: str, source: tuple[str, str], mask: Value) -> Value:
        zeros = Value("zeroinitializer", self._stored, mask.lanes)
        function = f"llvm.masked.{kind}.{zeros.suffix}.{pointer_suffix}"
        name = listing().call(zeros.type, function, source, ("i32", "1"), mask.argument, zeros.argument)
        return Value(name, self._stored, mask.lanes).astype(self.dtype)


@dataclass(frozen=True)
class Array:
    """An array in any layout. Its type, its number of axes and whether its last axis is contiguous are constants."""

    start: Pointer
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.start.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def at(self, *indexes: Index) -> Pointer:
        """The address of an element, from which vectors run along the last axis. Omitted indexes are 0."""
        pointer = self.start
        for index, stride in zip(indexes, self.strides[: len(indexes)], strict=True):
            pointer = pointer.moved(stride * index)
        return pointer

    def part(self, *indexes: Index) -> "Array":
        """The array that is left when the first axes are indexed."""
        return Array(self.at(*indexes), self.shape[len(indexes) :], self.strides[len(indexes) :])

    def __getitem__(self, indexes: Index | tuple[Index, ...]) -> Value:
        return self._element(indexes).load()

    def __setitem__(self, indexes: Index | tuple[Index, ...], value: Operand) -> None:
        self._element(indexes).store(value)

    def _element(self, indexes: Index | tuple[Index, ...]) -> Pointer:
        indexes = indexes if isinstance(indexes, tuple) else (indexes,)
        if len(indexes) != self.ndim:
            raise IndexError(f"an element of this array takes {self.ndim} indexes")
        return self.at(*indexes)

    def has_shape(self, *sides: Index) -> Value:
        agrees = constant(len(sides) == self.ndim)
        for own, side in zip(self.shape, sides, strict=False):
            agrees &= own == side
        return agrees


def stack_array(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """A small, uninitialised, row-major array that lasts until the kernel ends. A thread's stack may be only 512 kB."""
    dtype = np.dtype(dtype)
    start = Pointer(listing().allocate(f"[{prod(shape) * dtype.itemsize} x i8]"), dtype)
    strides = [prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    return Array(start, tuple(map(constant, shape)), tuple(map(constant, strides)))
