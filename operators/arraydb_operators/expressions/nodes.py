"""The classes of expression nodes. Values broadcast, so a formula of one dimension is computed once per position."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from arraydb_storage import Block, DataError, Labels, Vector
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import DTYPES, Type
from arraydb_storage.schema.values import Values

from ..kernels.fillers import filler
from ..kernels.folds.tracing import as_values
from ..runtime import scratch

Mask = Values | None
"""A mask of cells. `None` stands for the usual case: that no cell is NULL, or that every cell counts."""


def either(masks: Iterable[Mask]) -> Mask:
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, given) if given else None


def both(*masks: Mask) -> Mask:
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, given) if given else None


def known(null: Mask) -> Mask:
    return None if null is None else ~null


def with_nulls(values: Values, null: Mask) -> Vector:
    if null is None or not null.any():
        return Vector(values)
    return Vector(np.where(null, np.nan, values)) if values.dtype.kind == "f" else Vector(values, as_values(null))


@dataclass(frozen=True)
class Expression(ABC):
    """Equal expressions have equal values. A bare NULL has the type "null" until it meets another."""

    type: Type
    operands: tuple["Expression", ...] = field(default=(), kw_only=True)
    may_be_null: bool = field(default=False, kw_only=True, compare=False)
    """It is false only if the expression is never NULL. A float may be NULL regardless."""

    @abstractmethod
    def evaluate(self, block: Block, active: Mask) -> Vector:
        """Only the `active` cells can cause an error. The others' values are arbitrary."""

    def holds(self, block: Block, active: Mask) -> Values:
        """Where a condition is true, and not false or NULL."""
        values, null = self.evaluate(block, active)
        return values if null is None else values & ~null

    @property
    def is_float(self) -> bool:
        return self.type.startswith("float")

    @property
    def masked(self) -> bool:
        """Whether its vectors may have a `null` mask."""
        return self.may_be_null and not self.is_float

    def walk(self) -> Iterator["Expression"]:
        waiting = [self]
        while waiting:
            yield (each := waiting.pop())
            waiting += each.operands[::-1]

    @cached_property
    def size(self) -> int:
        """The steps of one evaluation. An operand that is used twice counts twice."""
        return 1 + sum([operand.size for operand in self.operands])

    @cached_property
    def columns(self) -> frozenset[int]:
        return frozenset(each.number for each in self.walk() if isinstance(each, Column))

    @cached_property
    def only_mode(self) -> int | None:
        """The one dimension that decides its value, if there is one."""
        leaves = [each for each in self.walk() if not each.operands and not isinstance(each, Constant)]
        modes = {each.mode if isinstance(each, Along) else None for each in leaves}
        return modes.pop() if len(modes) == 1 else None

    def along(self, length: int) -> Vector:
        """Its value at each position of its only mode."""
        block = Block((length,), {}, None, (np.arange(length),) * (1 + (self.only_mode or 0)))
        return self.evaluate(block, None).pick(block.shape, ...)

    def substitute(self, change: Callable[["Expression"], "Expression | None"]) -> "Expression":
        """Replace the outermost parts for which `change` offers another."""
        if (changed := change(self)) is not None:
            return changed
        return (
            replace(self, operands=tuple(each.substitute(change) for each in self.operands)) if self.operands else self
        )


def may_be_null(*operands: Expression) -> bool:
    return any(each.may_be_null or each.is_float for each in operands)


@dataclass(frozen=True)
class Constant(Expression):
    value: Any

    @classmethod
    def of(cls, vector: Vector, type: Type) -> "Constant":
        null = vector.nulls()
        return null_of(type) if null is not None and null.any() else cls(type, vector.values.reshape(-1)[0])

    @cached_property
    def vector(self) -> Vector:
        if self.value is None:
            return with_nulls(filler((), "bool" if self.type == "null" else self.type), np.asarray(True))
        return Vector(np.asarray(self.value, DTYPES[self.type]))

    def evaluate(self, block: Block, active: Mask) -> Vector:
        return self.vector


def null_of(type: Type) -> Constant:
    return Constant(type, None, may_be_null=True)


@dataclass(frozen=True)
class Column(Expression):
    """An attribute of an array, or a column of a table."""

    number: int

    def evaluate(self, block: Block, active: Mask) -> Vector:
        return block.vectors[self.number]


def columns_like(types: Iterable[Type]) -> list[Expression]:
    """All the columns of a table, any of which may be NULL."""
    return [Column(type, number, may_be_null=True) for number, type in enumerate(types)]


@dataclass(frozen=True)
class Along(Expression):
    """A dimension's labels or, without any, its coordinates from `start`."""

    mode: int
    start: int = 0
    labels: Labels | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "may_be_null", self.labels is not None and self.labels.null is not None)

    def evaluate(self, block: Block, active: Mask) -> Vector:
        positions = block.positions(self.mode)
        if self.labels is None:
            return Vector(positions + self.start)
        return self.labels.vector.pick(self.labels.values.shape, positions)


@dataclass(frozen=True)
class Spanning(Expression):
    """Labels with any number of axes. The operands give the position along each; -1 or NULL there gives NULL."""

    labels: Labels

    def evaluate(self, block: Block, active: Mask) -> Vector:
        vectors = [operand.evaluate(block, active) for operand in self.operands]
        absent = either(either([each.null, each.values < 0]) for each in vectors)
        if not self.labels.values.size:
            return with_nulls(filler((), self.type), np.asarray(True))
        lengths = self.labels.values.shape
        index = tuple(np.clip(each.values, 0, length - 1) for each, length in zip(vectors, lengths, strict=True))
        values, null = self.labels.vector.pick(lengths, index)
        return with_nulls(values, either([null, absent]) if self.may_be_null else None)


@dataclass(frozen=True)
class Random(Expression):
    """A number in [0, 1) that depends only on the seed and the cell: SplitMix64, jumped to its row-major index."""

    seed: int
    shape: Shape

    def evaluate(self, block: Block, active: Mask) -> Vector:
        state, step = np.full([1] * max(1, len(block.shape)), self.seed, np.uint64), 0x9E3779B97F4A7C15
        for mode, length in reversed(list(enumerate(self.shape))):
            state = state + block.positions(mode).astype(np.uint64) * np.uint64(step)
            step = step * length % (1 << 64)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(multiplier)
        state ^= state >> np.uint64(31)
        state >>= np.uint64(11)
        return Vector((state.view(np.int64) * 2.0**-53).reshape(state.shape if block.shape else ()))


@dataclass(frozen=True)
class Strict(Expression):
    """A function that is NULL where any operand is."""

    name: str
    function: Callable[..., Any] = field(compare=False)
    undefined: Callable[..., Mask] | None = field(default=None, compare=False)
    """Takes the result and the operands, and says where the result is NULL or, given a `fault`, an error."""
    fault: str | None = field(default=None, compare=False)
    """A message, with a place for each operand's value."""

    def evaluate(self, block: Block, active: Mask) -> Vector:
        vectors = [operand.evaluate(block, active) for operand in self.operands]
        values = [vector.values for vector in vectors]
        result = as_values(scratch.apply(self.function, *values), DTYPES[self.type])
        # Arithmetic carries NaN along by itself.
        null = either(vector.null if self.is_float and not self.undefined else vector.nulls() for vector in vectors)
        undefined = self.undefined(result, *values) if self.undefined else None
        if self.fault is None:
            return with_nulls(result, either([null, undefined]))
        if undefined is not None and undefined.any() and (wrong := both(undefined, active, known(null))).any():  # type: ignore[union-attr]
            wrong, *values = np.broadcast_arrays(wrong, *values)  # type: ignore[arg-type]
            raise DataError(self.fault.format(*(each[wrong][0] for each in values)))
        return with_nulls(result, null)

    def holds(self, block: Block, active: Mask) -> Values:
        if self.name not in ("=", "<", "<=", ">", ">="):
            return super().holds(block, active)
        vectors = [operand.evaluate(block, active) for operand in self.operands]  # NaN makes these false anyway.
        compared = as_values(scratch.apply(self.function, *(vector.values for vector in vectors)), bool)
        return as_values(both(compared, known(either(vector.null for vector in vectors))))


@dataclass(frozen=True)
class Lenient(Expression):
    """A function that deals with NULL itself."""

    name: str
    function: Callable[..., Vector] = field(compare=False)

    def evaluate(self, block: Block, active: Mask) -> Vector:
        values, null = self.function(*[operand.evaluate(block, active) for operand in self.operands])
        return with_nulls(as_values(values, DTYPES[self.type]), null)


@dataclass(frozen=True)
class Logic(Expression):
    """AND, which one false operand decides, or OR, which one true operand does. A later one is then not active."""

    decider: bool

    def evaluate(self, block: Block, active: Mask) -> Vector:
        decided, nulls = np.asarray(False), []
        for operand in self.operands:
            values, null = operand.evaluate(block, both(active, ~decided))
            decided = decided | as_values(both(values == self.decider, known(null)))
            nulls.append(null)
        unknown = either(nulls)
        return with_nulls(as_values(decided == self.decider), None if unknown is None else unknown & ~decided)

    def holds(self, block: Block, active: Mask) -> Values:
        result = self.operands[0].holds(block, active)
        for operand in self.operands[1:]:
            more = operand.holds(block, both(active, ~result if self.decider else result))
            result = as_values(result | more if self.decider else result & more)
        return result


@dataclass(frozen=True)
class Case(Expression):
    """The operands are conditions and values in turn, then the value for the rest."""

    def evaluate(self, block: Block, active: Mask) -> Vector:
        branches = []
        for condition, value in zip(self.operands[:-1:2], self.operands[1::2], strict=True):
            chosen = condition.holds(block, active)
            branches.append((chosen, value.evaluate(block, both(active, chosen))))
            active = both(active, ~chosen)
        result = self.operands[-1].evaluate(block, active)
        for chosen, vector in reversed(branches):
            result = choose(chosen, vector, result)
        return result


def choose(condition: Values, first: Vector, second: Vector) -> Vector:
    values = scratch.where(condition, first.values, second.values)
    if first.null is None and second.null is None:
        return Vector(values)
    return Vector(values, np.where(condition, *(False if each.null is None else each.null for each in (first, second))))
