"""Sweeps on a GPU against TensorLy's GPU back ends, and an array larger than the GPU's memory.

It needs CuPy and PyTorch, and main memory of 1.3 times the GPU's.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from math import inf
from statistics import geometric_mean

import cupy
import numpy as np
import tensorly
import torch
from tensorly import decomposition, tenalg

import arraydb

from .arrays import HALF_GIGABYTE, Planted, bases
from .measure import fastest, per_sweep, shape_text, table, timed

FOUR_GIGABYTES = [((800,) * 3, 20), ((150,) * 4, 20), ((300, 80, 100, 210), 40), ((55,) * 5, 16), ((28,) * 6, 10)]


def tensorly_sweeps(x, start, work):
    """The array is on the GPU before the clock starts."""
    ranks = [factor.shape[1] for factor in start]

    def sweep(backend, algebra, put, there, sweeps):
        tensorly.set_backend(backend)
        tenalg.set_backend(algebra)
        if work == "CP":
            decomposition.parafac(there, ranks[0], sweeps, init=(put(np.ones(ranks[0])), list(map(put, start))), tol=0)
        else:
            decomposition.tucker(
                there, ranks, n_iter_max=sweeps, init=(put(np.ones(ranks)), list(map(put, start))), tol=0
            )
        cupy.cuda.Device().synchronize()

    puts = {"pytorch": partial(torch.tensor, device="cuda"), "cupy": cupy.array}
    copies = {backend: put(x) for backend, put in puts.items()}
    return {
        f"{backend}, {algebra}": partial(sweep, backend, algebra, puts[backend], copies[backend])
        for backend, algebra in product(puts, ("core", "einsum"))
    }


def free_the_gpu():
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()


def peer_sweep(sweep, repeats):
    try:
        sweep(1)
        return per_sweep(sweep, 1, 4, repeats)
    except (MemoryError, RuntimeError) as error:  # PyTorch runs out of memory with the latter.
        print(f"One of TensorLy's back ends failed: {error!r}", file=sys.stderr)
        return inf
    finally:
        free_the_gpu()


def our_sweep(array, start, work):
    fit, method = (arraydb.cp, "als") if work == "CP" else (arraydb.tucker, "hooi")
    rank = start[0].shape[1] if work == "CP" else [factor.shape[1] for factor in start]
    run = partial(fit, array, rank=rank, method=method, init=start, tol=0)
    run(max_iter=12)
    return per_sweep(lambda sweeps: run(max_iter=sweeps), 1, 121), timed(lambda: run(max_iter=1))[0]


def sweeps():
    columns = "Work", "Shape", "Rank", "arraydb (ms)", "TensorLy (ms)", "Back end", "Ratio", "Upload and one sweep (ms)"
    row, ratios = table("Sweeps on the GPU", *columns), {"CP": [], "HOOI": []}
    for shape, rank in HALF_GIGABYTE + FOUR_GIGABYTES:
        x, random = cupy.random.default_rng(0).random(shape).get(), np.random.default_rng(0)
        factors = [random.standard_normal((side, rank)) for side in shape]
        with arraydb.connect(device="cuda") as db:
            array = db.create("x", x)
            for work, start in (("CP", factors), ("HOOI", bases(factors))):
                free_the_gpu()
                ours, first = our_sweep(array, start, work)
                theirs, peer = fastest(tensorly_sweeps(x, start, work), peer_sweep)
                ranks = rank if work == "CP" else shape_text([basis.shape[1] for basis in start])
                row(work, shape_text(shape), ranks, 1e3 * ours, 1e3 * theirs, peer, theirs / ours, 1e3 * first)
                ratios[work] += [theirs / ours] * (len(shape) > 3)
    for work, column in ratios.items():
        row(work, "Geometric mean, order 4 and above", "", "", "", "", geometric_mean(column), "")


def beyond_the_gpu():
    free_the_gpu()
    total = cupy.cuda.runtime.memGetInfo()[1]
    planted = Planted((int((1.05 * total / 8) ** 0.25) + 1,) * 4, 10)
    x = np.empty(planted.shape)

    def fill(place):
        box = (slice(place[0], place[0] + 1), slice(place[1], place[1] + 16), slice(None), slice(None))
        x[box] = planted[box]

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, product(range(len(x)), range(0, len(x), 16))))
    title = f"{shape_text(x.shape)}, {x.nbytes / 1e9:.1f} GB, on a GPU of {total / 1e9:.1f} GB"
    row = table(title, "Statement", "Device", "Seconds", "Sweeps", "Uploaded (GB)", "Fit")
    calls = (
        "CP($x, rank => 10)",
        "TUCKER($x, rank => 10)",
        "CP($x, rank => 10, method => 'als', tol => 0, max_iter => 12)",
    )
    for call, device in product(calls, ("cuda", "cpu")):
        with arraydb.connect(device=device, memory_limit="16GB") as db:
            seconds, model = timed(partial(db.sql, f"CREATE MODEL m AS {call}", {"x": x}))[0], db.model("m")
            row(
                f"`{call}`",
                device,
                seconds,
                model.iterations,
                model.stats.get("bytes_to_device", 0) / 1e9,
                f"{model.fit:.6f}",
            )


def main():
    print(torch.cuda.get_device_name())
    sweeps()
    beyond_the_gpu()
