"""A small compiler for inner loops that are written in Python, with LLVM (through llvmlite) as its back end.

A kernel is a Python function that runs once, on symbolic arguments, and records the instructions that it would
execute. Python's own `for` and `if` therefore act at compile time, and unroll or specialise the code. `loop`, `when`
and `repeat_while` act at run time.

>>> import numpy as np
>>> @kernel
... def positive_sum(numbers: Array) -> Value:
...     total = Variable(0.0)
...     for at in loop(numbers.shape[0]):
...         with when(numbers[at] > 0):
...             total += numbers[at]
...     return total
>>> positive_sum(np.array([1.5, -2.0, 3.0]))
4.5

Numba would do the same, but it costs each process 0.7 s and 130 MB, against 0.05 s and 40 MB for llvmlite alone.
"""

from .control import loop, repeat_while, require, when
from .functions import fma, intrinsic, lane_numbers, maximum, minimum, reduce_lanes, select, shuffle, splat, sqrt
from .kernel import kernel
from .memory import Array, Pointer, stack_array
from .processor import processor
from .values import Operand, Value, Variable, constant

__all__ = [
    "Array", "Operand", "Pointer", "Value", "Variable", "constant", "fma", "intrinsic", "kernel", "lane_numbers",
    "loop", "maximum", "minimum", "processor", "reduce_lanes", "repeat_while", "require", "select",
    "shuffle", "splat", "sqrt", "stack_array", "when",
]  # fmt: skip
