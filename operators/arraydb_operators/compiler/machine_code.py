"""Turning an LLVM module into machine code, and loading that as a Python function."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding

from .entry import ENTRY, symbols
from .processor import processor

_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _target() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    for name, address in symbols().items():
        binding.add_symbol(name, address)
    return binding.Target.from_triple(binding.get_process_triple())


def _machine() -> Any:
    return _target().create_target_machine(processor().name, processor().features, opt=3, jit=True)


def compile_module(text: str) -> bytes:
    """An object file."""
    machine, module = _machine(), binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = False  # A kernel unrolls what it needs to, and more would only slow the compilation.
    passes = binding.create_pass_builder(machine, tuning)
    (manager := passes.getModulePassManager()).run(module, passes)
    # llvmlite's `close` misses this method, which would leak some 300 kB for each kernel.
    binding.NewPassManager._dispose(manager)
    manager.detach()
    return bytes(machine.emit_object(module))


def load(object_file: bytes, name: str) -> Callable[..., Any]:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    definition = _MethodDefinition(name.encode(), engine.get_function_address(ENTRY), _METH_FASTCALL, None)
    owned = engine, definition  # As the function's `__self__`, they are freed when the function is.
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = create(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(definition), owned, None
    )
    return function
