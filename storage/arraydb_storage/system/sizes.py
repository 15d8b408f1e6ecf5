"""Sizes in bytes: reading them, printing them, and the default memory limit."""

import os
import re
from decimal import Decimal
from pathlib import Path

from ..errors import QueryError

MIN_MEMORY_LIMIT = 1_000_000
_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: str | int) -> int:
    """Bytes from a number or a text. As in DuckDB, 1MB is 1000^2 bytes and 1MiB is 1024^2.

    >>> parse_size("1.5 GB"), parse_size("2MiB")
    (1500000000, 2097152)
    """
    match = _SIZE.fullmatch(str(size))
    if match is None:
        raise QueryError(f"{size!r} is not a size; write one such as '512MB' or '2GiB'")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def default_memory_limit(root: Path = Path("/")) -> int:
    """Half of the machine's memory, or of the tightest control group around this process."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        for folder in (Path(group), *Path(group).parents):
            path = root / "sys/fs/cgroup" / mount / folder.relative_to("/") / file
            if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
                limits.append(int(text))
    return max(MIN_MEMORY_LIMIT, min(limits) // 2)
