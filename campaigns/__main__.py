"""Each campaign is a module with a `COUNT`, and a `run(count, seed, folder)` that returns how its trials ended.

It raises at the first trial that goes wrong, and names that trial's seed.
"""

import argparse
import tempfile
import time
from importlib import import_module
from pathlib import Path

NAMES = ["kills", "power", "faults", "concurrency", "corruption", "statements", "readers"]


def main():
    parser = argparse.ArgumentParser("python -m campaigns")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {NAMES}; by default all")
    parser.add_argument("--count", type=int, help="the number of trials")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if unknown := set(given.names) - set(NAMES):
        parser.error(f"there is no campaign {unknown.pop()}")
    for name in given.names or NAMES:
        campaign, began = import_module(f"campaigns.{name}"), time.monotonic()
        with tempfile.TemporaryDirectory(prefix="arraydb-campaign-") as folder:
            outcomes = campaign.run(given.count or campaign.COUNT, given.seed, Path(folder))
        print(f"{name}, seed {given.seed}, {time.monotonic() - began:.0f} s: {dict(outcomes)}", flush=True)


if __name__ == "__main__":
    main()
