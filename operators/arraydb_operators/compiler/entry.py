"""The compiled entry of a kernel, which Python calls as a built-in function.

It checks that the arguments are of the kinds that the kernel was compiled for, reads the arrays' addresses and shapes,
releases the GIL and runs the kernel's body. That takes about 0.1 microseconds, where ctypes would take several. The
offsets below are those of `PyArrayObject_fields` and `PyArray_Descr`, which NumPy keeps fixed in its binary interface.
"""

import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .control import FAILURE, FINISH, when
from .listing import Listing, listing, recording
from .memory import Array, Pointer
from .values import BOOL, INT64, Value, constant

ENTRY = "entry"
MISMATCH = object()
"""What an entry returns, without running, if its arguments are of other kinds."""

_HEADER, _WORD = object.__basicsize__, 8
_DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = (_HEADER + _WORD * field for field in (0, 1, 2, 3, 5, 6))
_DTYPE_CHAR, _DTYPE_BYTE_ORDER, _WRITEABLE = _HEADER + _WORD + 1, _HEADER + _WORD + 2, 0x400
_SWAPPED = ">" if sys.byteorder == "little" else "<"

_OBJECTS = {"ndarray": np.ndarray, "int": int, "float": float, "bool": bool, "tuple": tuple, "None": None}
_OBJECTS |= {"ValueError": ValueError, "MISMATCH": MISMATCH}  # type: ignore[dict-item]
_FUNCTIONS = (
    "PyBool_FromLong", "PyErr_Occurred", "PyErr_SetString", "PyEval_RestoreThread", "PyEval_SaveThread",
    "PyFloat_AsDouble", "PyFloat_FromDouble", "PyLong_AsLongLong", "PyLong_FromLongLong", "PyObject_Type",
    "PyTuple_GetItem", "PyTuple_Size", "PyType_IsSubtype", "Py_DecRef", "Py_IncRef",
)  # fmt: skip


class ArrayKind(NamedTuple):
    char: str
    ndim: int | None
    """`None` if the kernel takes only the array's address."""
    is_contiguous: bool
    """Whether the last axis is."""


Kind = ArrayKind | str | list["Kind"]
"""What an entry is compiled for: an array, the name of a scalar's type, "None", or the kinds in a tuple."""


def kind_of(argument: Any, as_pointer: bool = False) -> Kind:
    if isinstance(argument, np.ndarray):
        if argument.dtype.char not in "?bBhHiIlLqQfd" or not argument.dtype.isnative:
            raise TypeError(f"a kernel cannot take an array of {argument.dtype}")
        if as_pointer:
            return ArrayKind(argument.dtype.char, None, True)
        is_contiguous = not argument.ndim or argument.shape[-1] < 2 or argument.strides[-1] == argument.itemsize
        return ArrayKind(argument.dtype.char, argument.ndim, is_contiguous)
    if isinstance(argument, tuple):
        return [kind_of(item) for item in argument]
    if argument is not None and type(argument) not in (int, float, bool):
        raise TypeError(f"a kernel cannot take a {type(argument).__name__}")
    return "None" if argument is None else type(argument).__name__


def symbols() -> dict[str, int]:
    """The addresses that an entry refers to, which differ from one process to the next."""
    functions = {name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0 for name in _FUNCTIONS}
    return functions | {f"arraydb_{name}": id(each) for name, each in _OBJECTS.items()}


def record(body: Callable[..., Value | None], kinds: Sequence[Kind], constants: Mapping[str, Any]) -> str:
    """The LLVM module of a kernel. Its one function follows CPython's METH_FASTCALL convention."""
    token = recording.set(code := Listing())
    try:
        code.allocations.append(f"{FAILURE} = alloca ptr")
        code.lines.append(f"store ptr null, ptr {FAILURE}")
        _expect(Value("%count", INT64) == len(kinds))
        arguments = [_unpack(_pointer_at("%arguments", _WORD * at), kind) for at, kind in enumerate(kinds)]
        with when(~_is(code.call("ptr", "PyErr_Occurred"), "null")):  # An integer did not fit in 64 bits.
            _return("null")
        writeable_checks = len(code.lines)
        thread = code.call("ptr", "PyEval_SaveThread")
        _finish(body(*arguments, **constants), thread)
        rest, code.lines = code.lines[writeable_checks:], code.lines[:writeable_checks]
        for array in sorted(code.written - {""}):
            with when(_field(array, _FLAGS, np.int32) & _WRITEABLE == 0):
                _raise(code.text_constant("a kernel's output is read-only"))
        code.lines += rest
        code.begin_block("mismatch")
        _return_object("MISMATCH")
    finally:
        recording.reset(token)
    head = f'define ptr @{ENTRY}(ptr %self, ptr %arguments, i64 %count) nounwind "min-legal-vector-width"="512" {{'
    return "\n".join([*sorted(code.declarations), head, *code.allocations, *code.lines, "unreachable", "}"])


def _unpack(argument: str, kind: Kind) -> Any:
    code, given = listing(), ("ptr", argument)
    if kind == "None":
        return _expect(_is(argument, _object("None")))
    own_type = code.call("ptr", "PyObject_Type", given)
    code.call("void", "Py_DecRef", ("ptr", own_type))
    if isinstance(kind, str):
        _expect(_is(own_type, _object(kind)))
        if kind == "float":
            return Value(code.call("double", "PyFloat_AsDouble", given), np.dtype(float))
        return Value(code.call("i64", "PyLong_AsLongLong", given), INT64).astype(kind)
    base = _object("ndarray" if isinstance(kind, ArrayKind) else "tuple")
    _expect(Value(code.call("i32", "PyType_IsSubtype", ("ptr", own_type), ("ptr", base)), np.dtype(np.int32)) != 0)
    if isinstance(kind, ArrayKind):
        return _unpack_array(argument, kind)
    _expect(Value(code.call("i64", "PyTuple_Size", given), INT64) == len(kind))
    items = (code.call("ptr", "PyTuple_GetItem", given, ("i64", str(at))) for at in range(len(kind)))
    return tuple(_unpack(item, each) for item, each in zip(items, kind, strict=True))


def _unpack_array(array: str, kind: ArrayKind) -> Array | Pointer:
    dtype, described = np.dtype(kind.char), _pointer_at(array, _DTYPE)
    _expect(_field(described, _DTYPE_CHAR, np.uint8) == ord(kind.char))
    _expect(_field(described, _DTYPE_BYTE_ORDER, np.uint8) != ord(_SWAPPED))
    if kind.ndim is None:
        return Pointer(_pointer_at(array, _DATA), dtype, array)
    _expect(_field(array, _NDIM, np.int32) == kind.ndim)
    shape, strides = (
        [_field(_pointer_at(array, field), _WORD * axis, INT64) for axis in range(kind.ndim)]
        for field in (_SHAPE, _STRIDES)
    )
    if kind.ndim:
        _expect(((shape[-1] < 2) | (strides[-1] == dtype.itemsize)) == kind.is_contiguous)
        strides[-1] = constant(dtype.itemsize) if kind.is_contiguous else strides[-1]
    start = Pointer(_pointer_at(array, _DATA), dtype, array, None if kind.is_contiguous else strides[-1])
    return Array(start, tuple(shape), tuple(strides))


def _finish(result: Value | None, thread: str) -> None:
    """Take the GIL again, and return the result or raise the failed check's error."""
    code = listing()
    if result is not None:
        wide = result.astype(float if result.dtype.kind == "f" else INT64)
        code.lines.append(f"store {wide.type} {wide.name}, ptr {(slot := code.allocate(wide.type))}")
    code.jump(FINISH)
    code.begin_block(FINISH)
    code.call("void", "PyEval_RestoreThread", ("ptr", thread))
    with when(~_is(message := _pointer_at(FAILURE, 0), "null")):
        _raise(message)
    if result is None:
        _return_object("None")
    else:
        box = "PyBool_FromLong" if result.dtype == BOOL else "PyLong_FromLongLong"
        box = "PyFloat_FromDouble" if result.dtype.kind == "f" else box
        _return(code.call("ptr", box, _field(slot, 0, wide.dtype).argument))
    code.lines.append("unreachable")


def _field(address: str, offset: int, dtype: Any) -> Value:
    return Pointer(address, np.dtype(dtype)).moved(offset).load()


def _pointer_at(address: str, offset: int) -> str:
    return listing().assign(f"load ptr, ptr {Pointer(address, INT64).moved(offset).address}")


def _object(name: str) -> str:
    listing().declarations.add(f"@arraydb_{name} = external global i8")
    return f"@arraydb_{name}"


def _is(first: str, second: str) -> Value:
    return Value(listing().assign(f"icmp eq ptr {first}, {second}"), BOOL)


def _expect(condition: Value) -> None:
    code = listing()
    code.branch(condition.name, matched := code.name("matched"), "mismatch")
    code.begin_block(matched)


def _return(pointer: str) -> None:
    code = listing()
    code.lines.append(f"ret ptr {pointer}")
    code.begin_block(code.name("unreached"))


def _return_object(name: str) -> None:
    listing().call("void", "Py_IncRef", ("ptr", _object(name)))
    _return(_object(name))


def _raise(message: str) -> None:
    listing().call("void", "PyErr_SetString", ("ptr", _object("ValueError")), ("ptr", message))
    _return("null")
