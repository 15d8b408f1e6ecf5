"""Overhead: a 10 x 10 x 10 CP at default options, and the time to import."""

import os
import subprocess
import sys

import numpy as np
from tensorly.decomposition import parafac

import arraydb

from .measure import scratch_folder, seconds, table, timed


def main():
    random = np.random.default_rng(0)
    planted = np.einsum("ir,jr,kr->ijk", *random.standard_normal((3, 10, 3))) + 0.05 * random.standard_normal((10,) * 3)
    row = table("CP of 10^3 at rank 3, in milliseconds", "Array", "Python", "SQL", "SQL, stored", "TensorLy", "Fits")
    for name, x in [("uniform noise", random.random((10, 10, 10))), ("planted", planted)]:
        with arraydb.connect() as db:
            db["x"] = x
            works = [
                lambda x=x: arraydb.cp(x, rank=3),
                lambda: db.sql("FROM CP(x, rank => 3)"),
                lambda: db.sql("CREATE OR REPLACE MODEL m AS CP(x, rank => 3)"),
                lambda x=x: parafac(x, 3),
            ]
            fits = works[0]().fit, 1 - np.linalg.norm(works[3]().to_tensor() - x) / np.linalg.norm(x)
            row(name, *(1000 * seconds(work, 21) for work in works), "{:.5f} / {:.5f}".format(*fits))

    def importing(module):
        code = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
        return float(np.median([float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(11)]))

    ours, numpy = importing("arraydb"), importing("numpy")
    table("Import, in milliseconds", "arraydb", "NumPy", "Ratio")(1000 * ours, 1000 * numpy, ours / numpy)
    with scratch_folder(0) as folder:
        np.save(folder / "x.npy", planted)
        command_line(folder)


def command_line(folder):
    """The folder of compiled kernels is empty at first, as it is after installing."""

    def run(*arguments):
        environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)

    def fit():
        run("-m", "arraydb", "x.adb", "-c", "DESCRIBE CP(read('x.npy'), rank => 3)")

    first, later, tensorly = timed(fit)[0], seconds(fit), seconds(lambda: run("-c", "import tensorly.decomposition"))
    row = table("That CP from the command line, in seconds", "The first time", "Later", "Importing TensorLy")
    row(first, later, tensorly)
