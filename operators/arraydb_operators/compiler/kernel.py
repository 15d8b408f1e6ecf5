"""The `kernel` decorator, which compiles a function for each kind of arguments that it is called with."""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np

from .code_cache import cached, source_hash
from .entry import MISMATCH, Kind, kind_of, record
from .memory import Pointer
from .processor import processor
from .values import Value

Body = Callable[..., Value | None]

_compiling = threading.RLock()
# A child must not inherit LLVM's locks from a thread that is compiling.
os.register_at_fork(before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release)


def kernel(body: Body) -> Callable[..., Any]:
    """Positional arguments are given at run time: arrays, numbers, `None`, and tuples of those.

    A parameter that is annotated as a `Pointer` takes an array of any shape, and gets only its address.

    Keyword arguments are constants, for each of whose values the kernel is compiled again. They must be hashable, and
    their `repr` must tell them apart. A kernel may return one scalar. It runs without the GIL, and cannot be
    interrupted, so the caller keeps each call well under a second.

    The key of the compiled code covers the source files in the kernel's own folder and in the compiler's. So whatever
    else the body calls or reads must come in as a constant.
    """
    entries: dict[tuple[Any, ...], dict[str, Callable[..., Any]]] = {}

    @wraps(body)
    def call(*arguments: Any, **constants: Any) -> Any:
        key = tuple(constants.items())
        for entry in (entries.get(key) or {}).values():
            if (result := entry(*arguments)) is not MISMATCH:
                return result
        arguments = tuple([each.item() if isinstance(each, np.generic) else each for each in arguments])
        parameters = inspect.signature(body).parameters.values()
        kinds = [kind_of(each, own.annotation is Pointer) for each, own in zip(arguments, parameters, strict=False)]
        if (name := repr(kinds)) not in entries.get(key, ()):
            with _compiling:
                if name not in (known := entries.get(key, {})):
                    entries[key] = {name: _compiled(body, kinds, constants), **known}
        return entries[key][name](*arguments)

    return call


def _compiled(body: Body, kinds: Sequence[Kind], constants: Mapping[str, Any]) -> Callable[..., Any]:
    from llvmlite import __version__  # Deferred, so that a statement that needs no kernel does not load LLVM.

    from .machine_code import compile_module, load

    sources = [source_hash(Path(file).parent) for file in (__file__, inspect.getfile(body))]
    platform = __version__, sys.version, object.__basicsize__, processor()
    key = repr((sources, platform, body.__module__, body.__qualname__, body.__code__.co_code, kinds, constants))
    return load(cached(key, lambda: compile_module(record(body, kinds, constants))), body.__name__)
