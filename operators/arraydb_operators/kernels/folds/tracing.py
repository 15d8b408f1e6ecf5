"""Symbols that stand in for arrays, and record what NumPy code does with them.

>>> trace = Trace()
>>> values = trace.input(np.dtype(float))
>>> _ = np.where(values < 0.5, values * values, 0)
>>> [step.operation for step in trace.steps]
['input', 'literal', 'less', 'multiply', 'literal', 'where']

A symbol has no values, shape or size. Code that asks for them, or that calls a function which is not in `OPERATIONS`,
fails with an exception, and its caller then runs that code on real arrays.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from arraydb_storage.schema.values import Values

UNTRACEABLE = TypeError, AttributeError, LookupError, ValueError, OverflowError
"""What code raises when it needs real arrays."""
_MOST_STEPS = 1000
"""This bounds the time of a compilation."""


class Step(NamedTuple):
    operation: str
    """A name in `OPERATIONS`, such a name after "fold ", or else "astype", "spread", "input" or "literal"."""
    operands: tuple[int, ...]
    """The numbers of earlier steps."""
    dtype: np.dtype[Any]


class Formula(NamedTuple):
    """A finished trace with its literals, which can be a constant of a kernel."""

    steps: tuple[Step, ...]
    literals: tuple[tuple[int, bytes], ...]
    results: tuple[int, ...]

    @property
    def inputs(self) -> list[int]:
        return [number for number, step in enumerate(self.steps) if step.operation == "input"]

    @property
    def types(self) -> list[np.dtype[Any]]:
        """Those of the results."""
        return [self.steps[number].dtype for number in self.results]


class Output:
    """Stands in for a ufunc's `out`, and keeps the result."""

    symbol: "Symbol"


class Trace:
    """A list of steps. A step that repeats an earlier one is recorded once."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.literals: dict[int, Values] = {}
        """The value of each literal step. A kernel gets these as arguments, so that its code serves any values."""
        self._numbers: dict[Step, int] = {}

    def input(self, dtype: np.dtype[Any]) -> Any:
        """A symbol for an array that is given later."""
        return self._append(Step("input", (), dtype))

    def fold(self, function: np.ufunc, values: Any, dtype: np.dtype[Any], identity: Any) -> Any:
        """One total for each group of cells."""
        _check(function.__name__, dtype)
        return self.record(f"fold {function.__name__}", dtype, self.typed(values, dtype), self.typed(identity, dtype))

    def spread(self, totals: Any) -> Any:
        """Each cell's group's total."""
        return self.record("spread", totals.dtype, totals)

    def typed(self, operand: Any, dtype: np.dtype[Any]) -> "Symbol":
        """A symbol or a single number, as a symbol of this type."""
        if isinstance(operand, Symbol):
            return operand.astype(dtype)
        symbol = self._append(Step("literal", (), dtype))
        self.literals[symbol.number] = np.asarray(operand, dtype).reshape(())
        return symbol

    def record(self, operation: str, dtype: np.dtype[Any], *operands: "Symbol") -> "Symbol":
        if not all(each.char in "?bBhHiIlLqQfd" and each.isnative for each in (dtype, *(x.dtype for x in operands))):
            raise TypeError("a kernel computes only with numbers")
        if (step := Step(operation, tuple([each.number for each in operands]), dtype)) not in self._numbers:
            self._numbers[step] = self._append(step).number
        return Symbol(self, self._numbers[step])

    def formula(self, results: Sequence["Symbol"]) -> Formula:
        literals = tuple([(number, value.tobytes()) for number, value in self.literals.items()])
        return Formula(tuple(self.steps), literals, tuple([each.number for each in results]))

    def _append(self, step: Step) -> "Symbol":
        if len(self.steps) == _MOST_STEPS:
            raise TypeError("the formula is too long for a kernel")
        self.steps.append(step)
        return Symbol(self, len(self.steps) - 1)


class Symbol(NDArrayOperatorsMixin):
    """The result of a step."""

    def __init__(self, trace: Trace, number: int) -> None:
        self._trace, self.number, self.dtype = trace, number, trace.steps[number].dtype

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, **options: Any) -> "Symbol":
        (out,) = options.pop("out", [Output()])
        if method != "__call__" or options or not isinstance(out, Output):
            raise TypeError("only a plain call of a ufunc can be traced")
        *types, result = function.resolve_dtypes((*map(_type_of, operands), None))
        _check(function.__name__, *types)
        out.symbol = self._trace.record(function.__name__, result, *map(self._trace.typed, operands, types))
        return out.symbol

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> "Symbol":
        if function is not np.where:
            raise TypeError(f"{function.__name__} cannot be traced")
        dtype = np.result_type(*(each.dtype if isinstance(each, Symbol) else each for each in operands[1:]))
        return self._trace.record("where", dtype, *map(self._trace.typed, operands, (np.dtype(bool), dtype, dtype)))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a symbol has no values")

    __bool__ = __array__

    def any(self) -> bool:
        """True, since it may be. Code asks this to skip work that would change nothing."""
        return True

    def astype(self, dtype: DTypeLike) -> "Symbol":
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self
        if self.dtype.kind == "f" and dtype.kind in "iu":
            raise TypeError("LLVM leaves it undefined which integer NaN becomes")
        return self._trace.record("astype", dtype, self)

    def view(self, dtype: DTypeLike) -> "Symbol":
        if self.dtype != dtype and (self.dtype != bool or np.dtype(dtype) != np.uint8):
            raise TypeError("only a view that keeps the values can be traced")
        return self.astype(dtype)


def _type_of(operand: Any) -> Any:
    """As `resolve_dtypes` wants it. A Python number has no dtype, and takes that of the other operand."""
    return type(operand) if type(operand) in (int, float) else as_values(operand).dtype


def _check(name: str, first: np.dtype[Any], *others: np.dtype[Any]) -> None:
    from .operations import OPERATIONS  # Deferred for start-up time: every formula imports this module.

    if name not in OPERATIONS or first.kind not in OPERATIONS[name].kinds or any(each != first for each in others):
        raise TypeError(f"a kernel cannot compute {name} of {first}")


def as_values(values: Any, dtype: DTypeLike | None = None) -> Values:
    """`np.asarray`, for code that can be traced."""
    if isinstance(values, Symbol):
        return values if dtype is None else values.astype(dtype)  # type: ignore[return-value]
    return np.asarray(values, dtype)
