"""The ways to solve a block of normal equations inside a kernel. Each constraint names the solver that keeps to it.

The solvers take two components at a time, so that each load of the solution serves two products.
"""

from collections.abc import Callable
from functools import partial

from ...compiler import (
    Array,
    Value,
    Variable,
    constant,
    fma,
    loop,
    maximum,
    minimum,
    reduce_lanes,
    repeat_while,
    select,
    sqrt,
    when,
)  # fmt: skip
from .blocks import Block, Table, dot, zeros

_MOST_GROWTH = 1e9
"""Past about this condition number, a matrix may be singular but for rounding."""
UNDETERMINED, SETTLED, _UNCHECKED_ROUNDS = 1e-14, 1e-3, 3


class Solver:
    """Cholesky's method, which allows every solution. A solver is a constant of the kernels that use it."""

    is_iterative = False
    """Whether it begins from the guess that it finds in the block's `solution`."""
    entry_nanoseconds = 0.0
    """What a round costs for each entry of the factor, beyond a round of HALS."""

    def __repr__(self) -> str:
        return type(self).__name__

    def prepare(self, block: Block, ridge: Array) -> Value:
        """Fill `prepared` from `matrix`, with the ridge added to its diagonal, and return whether it can be solved.

        Here that is the Cholesky factor, with reciprocals on its diagonal. The condition is estimated as in LINPACK, by
        solving for a right side whose signs are chosen to make the solution grow.
        """
        matrix, lower, probe = block.matrix, block.prepared, block.probe
        growth, zero = Variable(zeros(matrix.lanes)), zeros(matrix.lanes)
        for column in loop(block.rank):
            diagonal, squares, pull = matrix[column, column] + ridge[column], Variable(zero), Variable(zero)
            for at in loop(column):
                squares += lower[column, at] * lower[column, at]
                pull += lower[column, at] * probe[at]
            lower[column, column] = reciprocal = 1 / sqrt(diagonal - squares)
            probe[column] = grown = (select(pull < 0, sqrt(diagonal), -sqrt(diagonal)) - pull) * reciprocal
            growth += grown * grown
            for row in loop(column + 1, block.rank):
                known = dot(0, column, lower.row(row), lower.row(column), zero)
                lower[row, column] = (matrix[row, column] - known) * reciprocal
        return growth < _MOST_GROWTH

    def solve(self, block: Block, ridge: Array, rounds: Value) -> None:
        """Fill the block's `solution`."""
        lower, solution = block.prepared, block.solution
        _substitute(block, lambda at: at, lambda row, column: lower[row, column], partial(block.load, block.right))
        _substitute(block, lambda at: block.rank - 1 - at, lambda row, column: lower[column, row], solution.__getitem__)

    def project(self, entries: Value) -> Value:
        """The nearest allowed entries."""
        return entries

    def revived(self, before: Value) -> Value:
        """The entries of a component whose weight fell to zero, given those that it had before."""
        return zeros(before.lanes)


def _substitute(
    block: Block, nth: Callable[[Value], Value], entry: Callable[[Value, Value], Value], right: Callable[[Value], Value]
) -> None:
    """Solve a triangular system, which has reciprocals on its diagonal. `nth` gives the order of the components."""
    solution = block.solution
    for done in loop(0, block.rank, 2):
        rows = first, second = nth(done), nth(minimum(done + 1, block.rank - 1))
        excesses = [Variable(-right(row)) for row in rows]
        for known in loop(done):
            for excess, row in zip(excesses, rows, strict=True):
                excess.set(fma(entry(row, nth(known)), solution[nth(known)], excess))
        solved = excesses[0] * -entry(first, first)
        solution[second] = fma(entry(second, first), solved, excesses[1]) * -entry(second, second)
        solution[first] = solved  # This comes last, since an odd rank ends with one component twice.


class Hals(Solver):
    """Hierarchical ALS, for non-negative solutions: each component in turn, round after round until little changes."""

    is_iterative = True

    def prepare(self, block: Block, ridge: Array) -> Value:
        """Each row is divided by its diagonal entry, which is then set to 0. `probe` keeps the reciprocals."""
        for row in loop(block.rank):
            diagonal = block.matrix[row, row] + ridge[row]
            block.probe[row] = scale = select(diagonal > 0, 1 / maximum(diagonal, UNDETERMINED), 0.0)
            for column in loop(block.rank):
                block.prepared[row, column] = select(row == column, 0.0, -scale * block.matrix[row, column])
        return constant(True)

    def solve(self, block: Block, ridge: Array, rounds: Value) -> None:
        solution, target, pull = block.solution, block.spare, block.prepared
        for row in loop(block.rank):
            solution[row] = guess = self.project(solution[row])
            # An entry that the data hardly determines stays near its guess.
            damping = maximum(UNDETERMINED - block.matrix[row, row] - ridge[row], 0)
            target[row] = (block.load(block.right, row) + damping * guess) * block.probe[row]
        done, enough = Variable(0), Variable(0.0)
        for _ in repeat_while(lambda: done < rounds):
            changes = Variable(zeros(block.lanes))
            for first in loop(0, block.rank, 2):
                rows = first, minimum(first + 1, block.rank - 1)
                totals = [Variable(target[row]) for row in rows]
                for column in loop(block.rank):
                    for total, row in zip(totals, rows, strict=True):
                        total.set(fma(pull[row, column], solution[column], total))
                moved = self._replace(solution, first, totals[0], changes)
                with when(rows[1] != first):
                    self._replace(solution, rows[1], fma(pull[rows[1], first], moved, totals[1]), changes)
            change = reduce_lanes(changes.get())
            enough.set(select(done == 0, SETTLED**2 * change, enough))
            done.set(select((rounds > _UNCHECKED_ROUNDS) & (change <= enough), rounds, done + 1))

    def _replace(self, solution: Table, row: Value, entries: Value, changes: Variable) -> Value:
        """Store the allowed entries, add the square of their change to `changes`, and return the change."""
        moved = (best := self.project(entries)) - solution[row]
        solution[row] = best
        changes += moved * moved
        return moved

    def project(self, entries: Value) -> Value:
        return select(entries < 0, 0.0, entries)

    def revived(self, before: Value) -> Value:
        return abs(before)


CHOLESKY, HALS = Solver(), Hals()
