"""The processor that kernels are compiled for."""

import os
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage import QueryError

_BITS_VARIABLE = "ARRAYDB_VECTOR_BITS"
_WIDER_THAN = {
    "512": (),
    "256": ("avx512", "avx10", "evex512"),
    "128": ("avx", "evex512", "fma", "f16c", "vaes", "vpc"),
}
"""For each limit on the width of vectors, the beginnings of the names of the x86 features that it turns off."""


class Processor(NamedTuple):
    name: str
    features: str
    vector_bytes: int
    registers: int
    """The number of vector registers."""
    has_masks: bool
    """Whether a load or store of some lanes of a vector is as fast as that of the whole."""

    def lanes(self, dtype: DTypeLike) -> int:
        return self.vector_bytes // np.dtype(dtype).itemsize


@cache
def processor() -> Processor:
    from llvmlite import binding  # Deferred, so that a statement that needs no kernel does not load LLVM.

    if (bits := os.environ.get(_BITS_VARIABLE, "512")) not in _WIDER_THAN:
        raise QueryError(f"{_BITS_VARIABLE} must be 128, 256 or 512, not {bits!r}")
    features = binding.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(_WIDER_THAN[bits])})
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    registers = 16 if binding.get_process_triple().startswith("x86") and vector_bytes < 64 else 32
    return Processor(binding.get_host_cpu_name(), features.flatten(), vector_bytes, registers, vector_bytes == 64)
