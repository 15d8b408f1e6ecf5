"""Functions of a kernel's values. Each works on scalars, and on vectors lane by lane."""

import operator
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from .listing import listing
from .values import INT64, Operand, Value, as_value, llvm_type, unified


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic whose operands and result have one type, such as "floor" or "copysign"."""
    first, *rest = unified(*operands)
    result = listing().call(first.type, f"llvm.{name}.{first.suffix}", *(each.argument for each in (first, *rest)))
    return Value(result, first.dtype, first.lanes)


def sqrt(value: Value) -> Value:
    return intrinsic("sqrt", value)


def fma(left: Operand, right: Operand, addend: Operand) -> Value:
    """left * right + addend, in one instruction where the processor has it."""
    return intrinsic("fmuladd", left, right, addend)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Like `np.where`."""
    first, second = (each.broadcast(condition.lanes) for each in unified(if_true, if_false))
    return first.like(
        f"select {condition.type} {condition.name}, {first.type} {first.name}, {first.type} {second.name}"
    )


def minimum(left: Value, right: Operand) -> Value:
    """`right` if either is NaN."""
    return select(left < right, left, right)


def maximum(left: Value, right: Operand) -> Value:
    """`right` if either is NaN."""
    return select(left > right, left, right)


def splat(scalar: Operand, lanes: int, dtype: DTypeLike) -> Value:
    """A vector with the scalar in every lane."""
    return as_value(scalar, np.dtype(dtype)).astype(dtype).broadcast(lanes)


def lane_numbers(lanes: int, dtype: DTypeLike = INT64) -> Value:
    """The vector 0, 1, 2 and so on. `lane_numbers(lanes) < count` is the mask of the first `count` lanes."""
    scalar = llvm_type(np.dtype(dtype))
    return Value(f"<{', '.join(f'{scalar} {lane}' for lane in range(lanes))}>", np.dtype(dtype), lanes)


def shuffle(first: Value, second: Value, picks: Sequence[int]) -> Value:
    """Lanes picked from two vectors, whose lanes are numbered through."""
    order = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
    result = listing().assign(f"shufflevector {first.type} {first.name}, {first.type} {second.name}, {order}")
    return Value(result, first.dtype, len(picks))


_COMBINATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "min": minimum,
    "max": maximum,
    "any": operator.or_,
    "all": operator.and_,
}


def reduce_lanes(vector: Value, how: Literal["sum", "min", "max", "any", "all"] = "sum") -> Value:
    """Combine the lanes pairwise into a scalar. Their number must be a power of two."""
    while (lanes := vector.lanes or 1) > 1:
        halves = (shuffle(vector, vector, range(start, start + lanes // 2)) for start in (0, lanes // 2))
        vector = _COMBINATIONS[how](*halves)
    return vector[0] if vector.lanes else vector
