import operator
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from arraydb_operators import compiler
from arraydb_operators.compiler import Variable, kernel, lane_numbers, loop, repeat_while, require, when

BINARY = ["add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne"]


@kernel
def elementwise(left, right, outs, *, names):
    for at in loop(0, left.shape[0], 4):
        mask = lane_numbers(4) < left.shape[0] - at
        for name, out in zip(names, outs, strict=True):
            out.at(at).store(getattr(operator, name)(left.at(at).load(4, mask), right.at(at).load(4, mask)), mask)


@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize("types", [("f8", "f8"), ("f4", "i2"), ("u1", "i1"), ("u8", "u4"), ("?", "i8")])
def test_operators_follow_numpy(types, step):
    left, right = (
        each.astype(type)[::step]
        for each, type in zip(np.random.default_rng(0).integers(-3, 4, (2, 22)), types, strict=True)
    )
    if left.dtype.kind == "f":
        left[0] = np.nan
    expected = [getattr(operator, name)(left, right) for name in BINARY]
    guarded = [np.ones(2 * len(left) + 8, each.dtype) for each in expected]
    outs = tuple(each[4 : 4 + abs(step) * len(left)][::step] for each in guarded)
    elementwise(left, right, outs, names=tuple(BINARY))
    for out, each, whole in zip(outs, expected, guarded, strict=True):
        np.testing.assert_array_equal(out, each, strict=True)
        out[...] = 1
        assert (whole == 1).all()


@kernel
def weighted_trace(matrix, weight, extra):
    require(matrix.has_shape(matrix.shape[0], matrix.shape[0]), "the matrix is not square")
    total = Variable(0.0)
    for row in loop(matrix.shape[0] - 1, -1, -1):
        total += matrix[row, row] * weight
    return total if extra is None else total + extra


def test_one_kernel_takes_every_kind_of_argument():
    matrix = np.arange(36).reshape(6, 6)
    for each in (matrix, matrix.T, matrix[::2, ::-2], matrix.astype("f4"), matrix > 9, matrix[:0, :0]):
        for weight, extra in [(2, None), (0.5, True), (np.float32(2), np.int16(3))]:
            assert weighted_trace(each, weight, extra) == np.trace(each) * weight + (extra or 0)


def test_bad_arguments_are_refused():
    square = np.ones((2, 2))
    assert weighted_trace(square, 1, None) == 2
    with pytest.raises(ValueError, match="not square"):
        weighted_trace(np.ones((2, 3)), 1, None)
    with pytest.raises(OverflowError):
        weighted_trace(square, 1 << 70, None)
    for bad in (square.astype(">f8"), square.astype(object), square.astype("f2"), square.tolist()):
        with pytest.raises(TypeError, match="cannot take"):
            weighted_trace(bad, 1, None)
    with pytest.raises(ValueError, match="read-only"):
        elementwise(square[0], square[0], (np.broadcast_to(square[1], 2),), names=("add",))
    assert (square == 1).all()


def test_calls_leave_reference_counts_alone():
    matrix = np.ones((2, 2), np.float32)
    weighted_trace(matrix, 1, None), weighted_trace(matrix, 1.0, None)
    watched = matrix, compiler.entry.MISMATCH, np.ndarray
    before = list(map(sys.getrefcount, watched))
    for weight in [1, 1.0] * 500:
        weighted_trace(matrix, weight, None)
    assert list(map(sys.getrefcount, watched)) == before


def test_functions_of_vectors():
    @kernel
    def summary(numbers, out):
        vector, buffer = numbers.at(0).load(8), compiler.stack_array((2, 8), "f8")
        buffer.at(1).store(compiler.fma(vector, 2, compiler.sqrt(abs(vector))))
        for at, how in enumerate(["sum", "min", "max"]):
            out[at] = compiler.reduce_lanes(buffer.at(1).load(8), how)
        out[3] = compiler.reduce_lanes(numbers.at(0).gather(lane_numbers(4) * 16))
        return compiler.reduce_lanes(~(-vector > 0), "all")

    numbers, out = np.array([4.0, -9, 1, 0, 16, -1, 25, 4]), np.empty(4)
    assert summary(numbers, out) is False
    each = 2 * numbers + np.sqrt(np.abs(numbers))
    assert out.tolist() == [each.sum(), each.min(), each.max(), numbers[::2].sum()]


def test_the_gil_is_released():
    @kernel
    def wait_for(flags):
        flags[0] = 1
        rounds = Variable(0)
        for _ in repeat_while(lambda: (flags[1] == 0) & (rounds < 10**10)):
            rounds.set(rounds + 1)
            with when(flags[0] > 0):
                flags[flags[2]] = 1  # It might be the awaited flag, so that must be read again.
        return flags[1]

    flags, results = np.zeros(3, np.int64), []
    thread = threading.Thread(target=lambda: results.append(wait_for(flags)))
    thread.start()
    while not flags[0] and thread.is_alive():
        pass
    flags[1] = 7
    thread.join()
    assert results == [7]


PROGRAM = """
import numpy as np
from arraydb_operators.compiler import kernel

@kernel
def twice(numbers):
    print("compiled")
    return numbers[0] * 2

print(twice(np.array([21])))
"""


def test_code_is_cached_unless_that_is_unsafe_or_impossible(tmp_path):
    def output(cache):
        environment = {**os.environ, "XDG_CACHE_HOME": str(cache)}
        return subprocess.check_output([sys.executable, tmp_path / "program.py"], env=environment, text=True).split()

    (tmp_path / "program.py").write_text(PROGRAM)
    assert output(tmp_path) == ["compiled", "42"]
    assert output(tmp_path) == ["42"]
    (stored,) = (tmp_path / "arraydb/kernels").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert output(tmp_path) == ["compiled", "42"]
    stored.parent.chmod(0o777)
    assert output(tmp_path) == ["compiled", "42"]
    assert output(tmp_path / "program.py") == ["compiled", "42"]


def test_importing_the_package_does_not_import_the_compiler():
    program = "import sys, arraydb; assert 'arraydb_operators.compiler' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_statement_without_a_kernel_does_not_load_llvm():
    program = (
        "import sys, arraydb; db = arraydb.connect(); db['x'] = [1.0, 2.0]; db.sql('SELECT sum(v) FROM x').fetchall()"
    )
    subprocess.run([sys.executable, "-c", f"{program}; assert 'llvmlite' not in sys.modules"], check=True)
