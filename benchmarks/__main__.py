import argparse
import warnings
from importlib import import_module

from .measure import describe_machine

QUICK = [
    "sweeps",
    "products",
    "trees",
    "small",
    "stores",
    "queries",
    "sparse",
    "analysis",
    "remote",
    "shell",
    "cluster",
]
LONG = [
    "crowd",
    "memory",
    "memory_holes",
    "out_of_core",
    "paper",
    "answer",
    "real",
    "awkward",
    "quality",
    "plot",
    "gpu",
]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {QUICK + LONG}; by default {QUICK}")
    names = parser.parse_args().names or QUICK
    if unknown := set(names) - {*QUICK, *LONG}:
        parser.error(f"there is no benchmark {unknown.pop()}")
    warnings.simplefilter("ignore")
    describe_machine()
    for name in names:
        import_module(f"benchmarks.{name}").main()


if __name__ == "__main__":  # Worker processes import this module too.
    main()
