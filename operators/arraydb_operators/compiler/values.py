"""The scalars and vectors that a kernel computes with.

Their operators follow NumPy's, with these differences: `//` and `%` truncate, as in C, so they are meant for counts and
positions; and a Python number takes the type of the other operand. Arithmetic is never reordered.
"""

import struct
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .listing import listing

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
_Operator = Callable[["Value", "Operand"], "Value"]


def llvm_type(dtype: np.dtype[Any], lanes: int | None = None) -> str:
    scalar = {"f": {4: "float", 8: "double"}, "b": {1: "i1"}}.get(dtype.kind, {}).get(dtype.itemsize)
    scalar = scalar or f"i{8 * dtype.itemsize}"
    return f"<{lanes} x {scalar}>" if lanes else scalar


def _arithmetic(on_floats: str, on_signed: str, on_unsigned: str = "", *, reflected: bool = False) -> _Operator:
    def operator(self: "Value", other: "Operand") -> "Value":
        left, right = unified(other, self) if reflected else unified(self, other)
        instruction = {"f": on_floats, "i": on_signed}.get(left.dtype.kind, on_unsigned or on_signed)
        if not instruction:
            raise TypeError(f"this operator is not defined on {left.dtype}")
        return left.like(f"{instruction} {left.type} {left.name}, {right.name}")

    return operator


def _comparison(on_floats: str, on_signed: str, on_unsigned: str) -> _Operator:
    def operator(self: "Value", other: "Operand") -> "Value":
        left, right = unified(self, other)
        test = {"f": f"fcmp {on_floats}", "i": f"icmp {on_signed}"}.get(left.dtype.kind, f"icmp {on_unsigned}")
        return Value(listing().assign(f"{test} {left.type} {left.name}, {right.name}"), BOOL, left.lanes)

    return operator


class Value:
    """A scalar, or a vector of `lanes` numbers. A comparison gives booleans, which `&`, `|` and `~` combine."""

    __array_ufunc__ = None  # So that a NumPy scalar on the left of an operator defers to this class.

    def __init__(self, name: str, dtype: np.dtype[Any], lanes: int | None = None) -> None:
        self._name, self.dtype, self.lanes = name, dtype, lanes

    @property
    def name(self) -> str:
        """What stands for the value in an instruction."""
        return self._name

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def argument(self) -> tuple[str, str]:
        return self.type, self.name

    @property
    def suffix(self) -> str:
        """The type, as it is spelled in the names of LLVM's intrinsics."""
        scalar = f"f{8 * self.dtype.itemsize}" if self.dtype.kind == "f" else llvm_type(self.dtype)
        return f"v{self.lanes}{scalar}" if self.lanes else scalar

    def like(self, instruction: str) -> "Value":
        """The result of an instruction that keeps this type."""
        return Value(listing().assign(instruction), self.dtype, self.lanes)

    def astype(self, dtype: DTypeLike) -> "Value":
        """A float that is out of an integer type's range gives an undefined number."""
        old, new = self.dtype, np.dtype(dtype)
        if new == BOOL and old != BOOL:
            return self != 0
        if llvm_type(old) == llvm_type(new):
            return Value(self.name, new, self.lanes)
        widens = old == BOOL or new.itemsize > old.itemsize
        if old.kind == "f":
            instruction = {"f": "fpext" if widens else "fptrunc", "i": "fptosi", "u": "fptoui"}[new.kind]
        elif new.kind == "f":
            instruction = "sitofp" if old.kind == "i" else "uitofp"
        else:
            instruction = ("sext" if old.kind == "i" else "zext") if widens else "trunc"
        return self._converted(instruction, new)

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits, as a type of the same size."""
        return self._converted("bitcast", np.dtype(dtype))

    def _converted(self, instruction: str, dtype: np.dtype[Any]) -> "Value":
        result = listing().assign(f"{instruction} {self.type} {self.name} to {llvm_type(dtype, self.lanes)}")
        return Value(result, dtype, self.lanes)

    def broadcast(self, lanes: int | None) -> "Value":
        """A scalar in every lane. A vector is left as it is."""
        if self.lanes or not lanes:
            return self
        vector, code = llvm_type(self.dtype, lanes), listing()
        first = code.assign(f"insertelement {vector} poison, {self.type} {self.name}, i64 0")
        spread = f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return Value(code.assign(spread), self.dtype, lanes)

    def __getitem__(self, lane: "Value | int") -> "Value":
        extracted = f"extractelement {self.type} {self.name}, i64 {as_value(lane).astype(INT64).name}"
        return Value(listing().assign(extracted), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; use `when` or `select`")

    def __neg__(self) -> "Value":
        return self.like(f"fneg {self.type} {self.name}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ constant(-1).astype(self.dtype)

    def __abs__(self) -> "Value":
        if self.dtype.kind in "bu":
            return self
        function, flags = ("fabs", []) if self.dtype.kind == "f" else ("abs", [("i1", "false")])
        result = listing().call(self.type, f"llvm.{function}.{self.suffix}", self.argument, *flags)
        return Value(result, self.dtype, self.lanes)

    __add__ = _arithmetic("fadd", "add")
    __radd__ = _arithmetic("fadd", "add", reflected=True)
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reflected=True)
    __mul__ = _arithmetic("fmul", "mul")
    __rmul__ = _arithmetic("fmul", "mul", reflected=True)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _arithmetic("fdiv", "", reflected=True)
    __floordiv__ = _arithmetic("", "sdiv", "udiv")
    __mod__ = _arithmetic("frem", "srem", "urem")
    __and__ = _arithmetic("", "and")
    __or__ = _arithmetic("", "or")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __lt__ = _comparison("olt", "slt", "ult")
    __le__ = _comparison("ole", "sle", "ule")
    __gt__ = _comparison("ogt", "sgt", "ugt")
    __ge__ = _comparison("oge", "sge", "uge")
    __eq__ = _comparison("oeq", "eq", "eq")  # type: ignore[assignment]
    __ne__ = _comparison("une", "ne", "ne")  # type: ignore[assignment]


Operand = Value | int | float


class Variable(Value):
    """A value that `set`, `+=`, `-=` and `*=` change. Only a variable carries a result out of `loop` or `when`."""

    def __init__(self, first: Operand) -> None:
        first = as_value(first)
        super().__init__(listing().allocate(first.type), first.dtype, first.lanes)
        self.set(first)

    @property
    def name(self) -> str:
        return listing().assign(f"load {self.type}, ptr {self._name}")

    def get(self) -> Value:
        """Its present value, which later changes do not affect."""
        return Value(self.name, self.dtype, self.lanes)

    def set(self, new: Operand) -> Self:
        name = as_value(new, self.dtype).astype(self.dtype).broadcast(self.lanes).name
        listing().lines.append(f"store {self.type} {name}, ptr {self._name}")
        return self

    def __iadd__(self, other: Operand) -> Self:
        return self.set(self + other)

    def __isub__(self, other: Operand) -> Self:
        return self.set(self - other)

    def __imul__(self, other: Operand) -> Self:
        return self.set(self * other)


def constant(number: float, dtype: DTypeLike | None = None) -> Value:
    """By default a bool, an int64 or a float64."""
    typed = np.array(number, dtype)
    if typed.dtype.kind == "f":  # LLVM takes a float of either size as the bits of a double.
        return Value(f"0x{struct.pack('>d', float(typed)).hex()}", typed.dtype)
    return Value(str(int(typed)), typed.dtype)


def as_value(operand: Operand, beside: np.dtype[Any] | None = None) -> Value:
    """A Python number takes the type that it stands `beside`, if that is of its kind or a wider one."""
    if isinstance(operand, Value):
        return operand
    return constant(operand, None if beside is None else np.result_type(beside, operand))


def unified(*operands: Operand) -> list[Value]:
    """The operands in their common type, and all as vectors if one is."""
    dtype = np.result_type(*(each.dtype if isinstance(each, Value) else each for each in operands))
    lanes = next((each.lanes for each in operands if isinstance(each, Value) and each.lanes), None)
    return [as_value(each, dtype).astype(dtype).broadcast(lanes) for each in operands]
