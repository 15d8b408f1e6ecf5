"""The settings of a connection, such as `memory_limit` and `threads`, with their defaults and checks."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from arraydb_operators.runtime.cuda import Cuda
from arraydb_operators.runtime.threads import MAX_THREADS, default_threads
from arraydb_storage.buffer.policies import POLICIES
from arraydb_storage.buffer.pool import chunk_cells
from arraydb_storage.system.sizes import MIN_MEMORY_LIMIT, default_memory_limit, format_size, parse_size

from ..options import Expected, flag, is_number, number, one_of, option, read_options, whole_number


def _memory_limit(value: Any) -> int:
    if not (isinstance(value, str) or is_number(value)):
        raise Expected("a size such as '512MB'")
    size = parse_size(value)
    if size >= 1 << 63:
        raise Expected("less than 2^63 bytes")
    if size < MIN_MEMORY_LIMIT:
        raise Expected(f"at least {format_size(MIN_MEMORY_LIMIT)}")
    return size


def _folder(value: Any) -> str:
    path = os.path.abspath(os.path.expanduser(value)) if isinstance(value, str | os.PathLike) else ""
    if not (os.path.isdir(path) and os.access(path, os.W_OK)):
        raise Expected("the path of a folder that can be written")
    return path


def _device(value: Any) -> str:
    name = one_of("cpu", "cuda")(value)
    if name == "cuda":
        Cuda()  # Raises now if CuPy or a GPU is missing.
    return name


@dataclass(frozen=True)
class Settings:
    memory_limit: int = option(_memory_limit, "the memory for chunks, intermediates and scratch")
    threads: int = option(whole_number(1, MAX_THREADS), "the most threads that a statement uses")
    buffer_policy: str = option(one_of(*POLICIES), "which chunk leaves a full pool", "forward")
    progress: bool = option(flag, "whether long work shows a progress bar in a terminal", True)
    checkpoint_seconds: float = option(
        number(lambda seconds: seconds >= 0, "of at least 0"), "how often CREATE MODEL saves its progress", 10.0
    )
    seed: int = option(whole_number(0), "starts the sequence that random() draws from", 0)
    distribute: str = option(one_of("auto", "always", "never"), "when work goes to the cluster", "auto")
    device: str = option(_device, "where CP and TUCKER make their passes over the array", "cpu")
    device_memory_limit: int | None = option(_memory_limit, "the memory to use on the GPU", None)
    temp_directory: str | None = option(_folder, "where spilled pages and downloads go", None)

    @property
    def listed_positions(self) -> int:
        """The longest dimension for which the planner lists something for each position."""
        return max(1 << 12, chunk_cells(self.memory_limit))

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        chosen = {name: value for name, value in given.items() if value is not None}
        defaults = _defaults(default_threads())
        return read_options(cls, vars(defaults) | chosen, "setting") if chosen else defaults


@cache
def _defaults(threads: int) -> Settings:
    return read_options(Settings, {"memory_limit": default_memory_limit(), "threads": threads}, "setting")
