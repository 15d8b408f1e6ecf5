"""Runs each benchmark in a process of its own, so that none inherits another's memory, threads or settings."""

import argparse
import compileall
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import arraydb
import arraydb_operators
import arraydb_storage

from .measure import describe_machine, timed

NAMES = [
    "interfaces", "small", "shell", "stores", "queries", "tables", "sparse", "remote", "cluster", "analysis", "real",
    "refresh", "losses", "constraints", "parafac2", "pca", "tensor_train", "validation", "interpolation",
    "products", "limits", "answer", "awkward", "plot", "quality", "hard_fits", "sweeps", "trees", "memory",
    "memory_families", "out_of_core", "cold", "buckets", "sparse_cluster", "compiled", "paper", "crowd", "gpu",
]  # fmt: skip


def passes(name):
    if name == "gpu" and not (find_spec("cupy") and find_spec("torch")):
        print("\n## gpu: not run, since it needs CuPy and PyTorch")
        return True
    print(f"\n## {name}", flush=True)
    command = [sys.executable, "-W", "ignore", "-c", f"from benchmarks.{name} import main; main()"]
    seconds, status = timed(partial(subprocess.call, command))
    print(f"\n{name} {'failed after' if status else 'took'} {seconds:.0f} s", flush=True)
    return not status


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        epilog="In most comparisons of fits, the variable ROWS picks rows by a regular expression.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {NAMES}; by default all")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}")
    for package in (arraydb, arraydb_operators, arraydb_storage):  # As pip does when it installs a wheel.
        compileall.compile_dir(package.__path__[0], quiet=1)
    describe_machine()
    if failed := [name for name in names if not passes(name)]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
