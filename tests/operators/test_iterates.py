"""ALS and HOOI give the textbook's iterates under every tree, policy and chunking, in a pool of a few chunks."""

import tempfile
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

import textbook
from arraydb_operators.arrays.stored import StoredArray
from arraydb_operators.cp.als import Als
from arraydb_operators.cp.model import CpModel
from arraydb_operators.fitting.convergence import Fitted, Stopping
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.tensor import DenseTensor
from arraydb_operators.tucker.hooi import Hooi, orthonormal_start
from arraydb_storage import BufferPool, Schema, Store
from strategies import chunked, policies, trees


@contextmanager
def stored(x, chunks, policy, capacity):
    with tempfile.TemporaryDirectory() as folder:
        store, run = Store(folder), Run(BufferPool(capacity).reserve(policy), threads=2)
        with store.create("x", Schema.of(x.shape, chunks=chunks)) as writer:
            writer.write(run.reservation, x)
        array = StoredArray(store.snapshot("x").column())
        array.is_small = lambda run: False  # Chunk by chunk, as a large one would be.
        yield DenseTensor(array), run
        assert run.reservation.pool.held == 0
        assert run.reservation.counters.peak_bytes <= capacity


@given(chunked(sides=(3, 6)), st.integers(1, 3), policies, st.sampled_from([120_000, 10**7]), st.data())
def test_als(case, rank, policy, capacity, data):
    x, chunks = case
    tree = data.draw(trees(x.ndim))
    tree = replace(tree, fused=len(tree.children) == 2 and tree.sweeps == 1 and not tree.children[0].children)
    start = [np.random.default_rng(mode).standard_normal((side, rank)) for mode, side in enumerate(x.shape)]
    with stored(x, chunks, policy, capacity) as (array, run):
        method = Als(tree, lambda *_: Fitted(CpModel(np.ones(rank), [factor.T for factor in start])), Stopping(0, 3))
        fitted = method(array, np.vdot(x, x), run)
    found = textbook.outer_sum(fitted.model.weights, [factor.T for factor in fitted.model.factors])
    np.testing.assert_allclose(found, textbook.als(x, start, 3, tree.mode_order), atol=1e-8)
    assert abs(fitted.history[-1] - 1 + np.linalg.norm(x - found) / np.linalg.norm(x)) < 1e-6


@given(chunked(sides=(2, 6)), policies, st.sampled_from([40_000, 10**7]), st.data())
def test_hooi(case, policy, capacity, data):
    x, chunks = case
    tree, ranks = data.draw(trees(x.ndim)), [data.draw(st.integers(1, min(3, side))) for side in x.shape]
    assume(max(ranks) ** 2 <= np.prod(ranks))  # Otherwise a factor is not determined.
    start = [
        np.random.default_rng(mode).standard_normal(size) for mode, size in enumerate(zip(x.shape, ranks, strict=True))
    ]
    with stored(x, chunks, policy, capacity) as (array, run):
        method = Hooi(lambda _: tree, lambda *_: orthonormal_start([factor.T for factor in start]), Stopping(0, 3))
        model = method(array, np.vdot(x, x), run).model
    found = model.core
    for mode, factor in enumerate(model.factors):
        found = textbook.ttm(found, factor.T, mode)
    np.testing.assert_allclose(found, textbook.hooi(x, start, 3, tree.mode_order), atol=1e-7)
