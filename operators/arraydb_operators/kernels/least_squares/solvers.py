"""The ways to solve a block of normal equations inside a kernel. Each constraint names the solver that keeps to it."""

from ...compiler import Array, Value, Variable, constant, loop, maximum, reduce_lanes, repeat_while, select, sqrt
from .blocks import Block, dot, zeros

_MOST_GROWTH = 1e9
"""Past about this condition number, a matrix may be singular but for rounding."""
_UNDETERMINED, _SETTLED, _UNCHECKED_ROUNDS = 1e-14, 1e-3, 3


class Solver:
    """Cholesky's method, which allows every solution. A solver is a constant of the kernels that use it."""

    is_iterative = False
    """Whether it begins from the guess that it finds in the block's `solution`."""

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
        for row in loop(block.rank):
            excess = dot(0, row, lower.row(row), solution.__getitem__, -block.load(block.right, row))
            solution[row] = excess * -lower[row, row]
        for row in loop(block.rank - 1, -1, -1):
            excess = dot(row + 1, block.rank, lower.column(row), solution.__getitem__, -solution[row])
            solution[row] = excess * -lower[row, row]

    def project(self, entries: Value) -> Value:
        """The nearest allowed entries."""
        return entries

    def revived(self, before: Value) -> Value:
        """The entries of a component whose weight fell to zero, given those that it had before."""
        return zeros(before.lanes)


class Hals(Solver):
    """Hierarchical ALS, for non-negative solutions: each component in turn, round after round until little changes."""

    is_iterative = True

    def prepare(self, block: Block, ridge: Array) -> Value:
        """Each row is divided by its diagonal entry, which is then set to 0. `probe` keeps the reciprocals."""
        for row in loop(block.rank):
            diagonal = block.matrix[row, row] + ridge[row]
            block.probe[row] = scale = select(diagonal > 0, 1 / maximum(diagonal, _UNDETERMINED), 0.0)
            for column in loop(block.rank):
                block.prepared[row, column] = select(row == column, 0.0, -scale * block.matrix[row, column])
        return constant(True)

    def solve(self, block: Block, ridge: Array, rounds: Value) -> None:
        solution, target = block.solution, block.spare
        for row in loop(block.rank):
            solution[row] = guess = self.project(solution[row])
            # An entry that the data hardly determines stays near its guess.
            damping = maximum(_UNDETERMINED - block.matrix[row, row] - ridge[row], 0)
            target[row] = (block.load(block.right, row) + damping * guess) * block.probe[row]
        done, enough = Variable(0), Variable(0.0)
        for _ in repeat_while(lambda: done < rounds):
            changes = Variable(zeros(block.lanes))
            for row in loop(block.rank):
                best = self.project(dot(0, block.rank, block.prepared.row(row), solution.__getitem__, target[row]))
                changes += (best - solution[row]) * (best - solution[row])
                solution[row] = best
            change = reduce_lanes(changes.get())
            enough.set(select(done == 0, _SETTLED**2 * change, enough))
            done.set(select((rounds > _UNCHECKED_ROUNDS) & (change <= enough), rounds, done + 1))

    def project(self, entries: Value) -> Value:
        return select(entries < 0, 0.0, entries)

    def revived(self, before: Value) -> Value:
        return abs(before)


CHOLESKY, HALS = Solver(), Hals()
