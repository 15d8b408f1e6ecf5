"""Watching and failing file calls at the C library, where LMDB's, Arrow's and HDF5's pass as well as Python's.

It needs Linux with glibc, and a C compiler for calls.c.
"""

import ctypes
import multiprocessing
import os
import platform
import shutil
import subprocess
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

AVAILABLE = platform.libc_ver()[0] == "glibc" and shutil.which("cc") is not None
_TEXT, _NUMBER = ctypes.c_char_p, ctypes.c_long
_Hook = ctypes.CFUNCTYPE(_NUMBER, _TEXT, ctypes.c_int, _TEXT, _TEXT, _NUMBER, _NUMBER)
_recent = deque(maxlen=8)
"""Another thread may be about to call a hook when it is taken away, so it is not freed at once."""


class Call(NamedTuple):
    kind: str
    descriptor: int
    path: str
    target: str | None
    offset: int
    """For "open", its flags."""
    size: int
    """Once the call is made, its result."""


@contextmanager
def preloaded(folder):
    """An executor of one new process, in which `watching` works."""
    if not AVAILABLE:
        raise RuntimeError("this campaign needs Linux with glibc, and a C compiler")
    library, source = folder / "calls.so", Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-std=gnu11", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with patch.dict(os.environ, LD_PRELOAD=str(library)):
            executor.submit(int).result()
        yield executor


@contextmanager
def watching(folder, moment, function):
    """Show `function` each `Call` on something in `folder`, "before" or "after" it is made. See calls.c."""
    inside, failures = f"{os.path.realpath(folder)}/", []

    def hook(kind, descriptor, path, target, offset, size):
        try:
            if descriptor >= 0 and not os.path.exists(link := f"/proc/self/fd/{descriptor}"):
                return 0
            start = os.readlink(link) if descriptor >= 0 else os.getcwd()
            path = os.path.normpath(os.path.join(start, os.fsdecode(path or b"")))
            if f"{path}/".startswith(inside):
                return function(Call(kind.decode(), descriptor, path, target and target.decode(), offset, size)) or 0
        except BaseException as error:  # It cannot pass through C.
            failures.append(error)
        return 0

    slot, callback = ctypes.c_void_p.in_dll(ctypes.CDLL(None), moment), _Hook(hook)
    _recent.append(callback)
    slot.value = ctypes.cast(callback, ctypes.c_void_p).value
    try:
        yield
    finally:
        slot.value = None
        if failures:
            raise failures[0]
