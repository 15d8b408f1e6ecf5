import gc
import weakref

import numpy as np
import pytest

from arraydb_operators.compiler import kernel, machine_code
from arraydb_operators.kernels.folds import passes
from arraydb_operators.kernels.folds.layout import layout_of
from arraydb_operators.kernels.folds.operations import OPERATIONS
from arraydb_operators.kernels.folds.passes import Passes
from arraydb_operators.kernels.folds.reduction import Program, reduce_block
from arraydb_operators.kernels.folds.tracing import Trace

FLOAT = np.dtype(float)
SAMPLES = {
    "float64": [0, -0.0, 1.5, -2.5, 0.1, 1e308, 5e-324, np.inf, -np.inf, np.nan],
    "float32": [0, 1.5, -2.5, 0.1, 3e38, np.inf, np.nan],
    "int64": [0, 1, -7, 2**63 - 1, -(2**63)],
    "uint8": [0, 1, 200, 255],
    "bool": [False, True],
}


@pytest.mark.parametrize("type", SAMPLES)
def test_each_operation_gives_what_numpy_gives(type):
    left = np.array(SAMPLES[type], type)
    given, trace = [left[:, None], left[None, :]], Trace()
    symbols = [trace.input(left.dtype) for _ in given]
    functions = [getattr(np, name) for name in OPERATIONS if left.dtype.kind in OPERATIONS[name].kinds]
    functions.remove(np.where)
    folds = []
    for function in functions:  # Each cell is a group, whose maximum is the cell itself.
        result = function(*symbols[: function.nin])
        dtype = result.dtype if result.dtype != bool else np.dtype(np.uint8)
        folds.append(trace.fold(np.maximum, result, dtype, -np.inf if dtype.kind == "f" else np.iinfo(dtype).min))
    inputs = {symbol.number: values for symbol, values in zip(symbols, given, strict=True)}
    found = Passes(trace, [each.number for each in folds])((len(left),) * 2, (True, True), inputs)
    for function, values in zip(functions, found, strict=True):
        with np.errstate(all="ignore"):
            expected = np.broadcast_to(function(*given[: function.nin]), values.shape)
        np.testing.assert_array_equal(values, expected, function.__name__)


@pytest.mark.parametrize(
    "use", [np.sin, np.asarray, bool, np.sum, lambda x: x.astype(int), lambda x: np.add(x, x, out=x), np.add.reduce]
)
def test_what_needs_values_cannot_be_traced(use):
    with pytest.raises(TypeError):
        use(Trace().input(FLOAT))


def random_grouping(draw, length):
    runs, scattered = np.arange(length) // draw.integers(1, 12), draw.integers(0, 3, length)
    return [True, False, runs.tobytes(), np.unique(scattered, return_inverse=True)[1].tobytes()][draw.integers(4)]


def test_two_passes_in_any_layout():
    trace, draw = Trace(), np.random.default_rng(0)
    values, weights = trace.input(FLOAT), trace.input(FLOAT)
    largest = trace.fold(np.fmax, values, FLOAT, np.nan)
    total = trace.fold(np.add, (values - trace.spread(largest + 1)) * weights, FLOAT, 0)
    run = Passes(trace, [largest.number, total.number])
    for _ in range(300):
        shape = tuple(draw.choice([1, 2, 3, 15, 16, 17, 35], draw.integers(1, 4)).tolist())
        order = draw.permutation(len(shape))
        guarded = np.full([shape[axis] + 2 for axis in order], 1e9)
        x = guarded[(slice(1, -1),) * len(shape)].transpose(np.argsort(order))
        x[...] = draw.integers(-50, 50, shape)
        w = np.ones_like(x) * draw.integers(0, 5, shape) if draw.random() < 0.5 else np.asarray(3.0)
        groupings = tuple(random_grouping(draw, length) for length in shape)
        numbers = [
            np.frombuffer(each, np.int64) if isinstance(each, bytes) else np.arange(length) * each
            for each, length in zip(groupings, shape, strict=True)
        ]
        index, counts = np.ix_(*numbers), [each.max() + 1 for each in numbers]
        np.maximum.at(tops := np.full(counts, -np.inf), index, x)
        np.add.at(sums := np.zeros(counts), index, (x - tops[index] - 1) * w)
        found = run(shape, groupings, {values.number: x, weights.number: w})
        np.testing.assert_array_equal(found, [tops, sums], strict=True)


@pytest.mark.parametrize("last", [True, False, (np.arange(19) // 4).tobytes()], ids=["kept", "folded", "numbered"])
def test_the_kernel_stays_inside_its_arrays(last):
    trace, x = Trace(), np.ones((2, 3, 19))
    trace.fold(np.add, trace.input(FLOAT), FLOAT, 0)
    layout = layout_of(
        x.shape, (np.zeros(2, int).tobytes(), np.arange(3)[::-1].tobytes(), last), ((x.shape, x.strides),)
    )
    program, reduce = Program(tuple(trace.steps), layout.row_grouping, (True,)), kernel(reduce_block)

    def fold(values, out, runs=layout.runs):
        reduce(layout.sides, runs, layout.columns, (np.zeros(()),), (values,), (), (out,), program=program)

    guarded = np.full([side + 40 for side in layout.group_sides], -0.0)
    fold(x, out := guarded[20:-20, 20:-20, 20:-20])
    assert out.sum() == x.size and np.signbit(guarded).sum() == guarded.size - out.size
    for wrong in (x[..., 1:], out), (x, out[:, 1:]), (x, out[..., 1:]), (x, out, (layout.runs[0] + 1, layout.runs[1])):
        with pytest.raises(ValueError, match="do not agree"):
            fold(*wrong)


def test_literals_share_a_kernel_and_a_dropped_kernel_is_freed(monkeypatch):
    engines, load = [], machine_code.load

    def watched(*arguments):
        engines.append(weakref.ref((function := load(*arguments)).__self__[0]))
        return function

    monkeypatch.setattr(machine_code, "load", watched)
    passes._kernel_for.cache_clear()
    for limit in 3, 0, 7.5:
        trace = Trace()
        count = trace.fold(np.add, trace.input(FLOAT) < limit, np.dtype(int), 0)
        assert Passes(trace, [count.number])((20,), (False,), {0: np.arange(20.0)})[0] == np.ceil(limit)
    assert len(engines) == 1 and engines[0]()
    passes._kernel_for.cache_clear()
    gc.collect()
    assert not engines[0]()
