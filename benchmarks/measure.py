"""Clocks and tables."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from statistics import geometric_mean, median

from threadpoolctl import threadpool_info

from arraydb_operators.compiler import processor
from arraydb_operators.runtime.threads import default_threads

PLOTS = Path(__file__).parent.parent / "docs/plots"
_PACKAGES = (
    "numpy",
    "pyttb",
    "tensorly",
    "pytensorlab",
    "dask",
    "zarr",
    "tensorstore",
    "tiledb",
    "cupy-cuda13x",
    "torch",
)


def describe_machine():
    installed = {each.name.lower(): each.version for each in distributions()}
    packages = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    blas = ", ".join(
        {str(library.get("architecture")) for library in threadpool_info() if library["user_api"] == "blas"}
    )
    print(
        f"{default_threads()} {processor().name} cores, {8 * processor().vector_bytes}-bit kernels, BLAS kernel {blas}"
    )
    print(f"Python {platform.python_version()}, {packages}")


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def settle():
    """BLAS threads spin for a while after a call, which would tax the next contender."""
    time.sleep(0.15)


def seconds(work, repeats=5):
    """The median, after one run to warm up."""
    settle()
    work()
    return median(timed(work)[0] for _ in range(repeats))


def per_sweep(sweep, few, many, repeats=3):
    """The difference between a long and a short run, so that setting up counts for nobody.

    Each is the quickest of its repeats, since one delay in setting up can outweigh all the sweeps.
    """
    settle()
    pairs = [(timed(lambda: sweep(many))[0], timed(lambda: sweep(few))[0]) for _ in range(repeats)]
    long, short = map(min, zip(*pairs, strict=True))
    return (long - short) / (many - few)


def fastest(contenders, measure):
    """Each is tried once, and those near the best are measured in full. `measure` takes one and a number of repeats."""
    first = {name: measure(contender, 1) for name, contender in contenders.items()}
    near = [name for name in first if first[name] <= 1.3 * min(first.values())] or list(first)
    near = {*near, *sorted(first, key=first.get)[:2]}  # One trial may flatter a contender.
    return min((measure(contenders[name], 3), name) for name in near)


def table(title, *columns):
    """Print the head of a Markdown table, and return a function that prints a row."""

    def row(*cells):
        print(
            "|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True
        )

    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
    return row


def chosen(label):
    """Whether to run a row. Set ROWS to a regular expression to run only the rows whose labels match it."""
    return bool(re.search(os.environ.get("ROWS", ""), label))


def mean_ratio(ratios):
    """The geometric mean. It is NaN if any ratio is, or if there are none."""
    return geometric_mean(ratios) if ratios else float("nan")


def shape_text(shape):
    return f"{shape[0]}^{len(shape)}" if len(set(shape)) == 1 else "x".join(map(str, shape))


@contextmanager
def scratch_folder(gigabytes):
    with tempfile.TemporaryDirectory(prefix="arraydb-bench-") as folder:
        if shutil.disk_usage(folder).free < gigabytes * 1e9:
            sys.exit(f"this benchmark needs {gigabytes} GB free in {folder}; set TMPDIR")
        yield Path(folder)


_STATEMENT = """
import json, re, sys, arraydb
stats = arraydb.connect(sys.argv[1], memory_limit=sys.argv[2]).sql(sys.argv[3]).stats
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps({**stats, "resident": int(peak) * 1024}))
"""


def in_own_process(database, limit, statement):
    """A statement's stats, with the peak resident size of a process that did nothing else. Needs Linux."""
    return json.loads(subprocess.check_output([sys.executable, "-c", _STATEMENT, database, limit, statement]))
