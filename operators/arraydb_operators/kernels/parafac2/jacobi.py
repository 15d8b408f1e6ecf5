"""The singular vectors of one small matrix in each lane, by one-sided Jacobi rotations."""

from ...compiler import Value, Variable, fma, intrinsic, loop, reduce_lanes, repeat_while, select, sqrt, when
from .lanes import Matrices, zeros

_MOST_ROUNDS = 30
_ORTHOGONAL, _NEARLY_ORTHOGONAL = 1e-24, 1e-12
"""Squared cosines. Convergence is quadratic, so a round that meets only nearly orthogonal columns is the last."""
_NEGLIGIBLE = 1e-200


def orthogonalise(columns: Matrices, rotation: Matrices, rows: Value, rank: Value) -> None:
    """Rotate `columns` until they are orthogonal, and `rotation` with them. Then scale each to norm 1, or to 0."""
    rounds_left = Variable(_MOST_ROUNDS)
    for _ in repeat_while(lambda: rounds_left > 0):
        is_last = Variable(True)
        for second in loop(1, rank):
            for first in loop(second):
                ours, theirs, between = (Variable(zeros()) for _ in range(3))
                for row in loop(rows):
                    one, other = columns(row, first), columns(row, second)
                    ours.set(fma(one, one, ours))
                    theirs.set(fma(other, other, theirs))
                    between.set(fma(one, other, between))
                overlap, sizes = between * between, ours * theirs + _NEGLIGIBLE
                with when(reduce_lanes(overlap > _ORTHOGONAL * sizes, "any")):
                    is_last.set(is_last & ~reduce_lanes(overlap > _NEARLY_ORTHOGONAL * sizes, "any"))
                    gap = (theirs - ours) / 2
                    tangent = between / (gap + intrinsic("copysign", sqrt(gap * gap + overlap + _NEGLIGIBLE), gap))
                    cosine = 1 / sqrt(fma(tangent, tangent, 1.0))
                    for matrix, count in (columns, rows), (rotation, rank):
                        _rotate(matrix, count, (first, second), cosine, cosine * tangent)
        rounds_left.set(select(is_last, 0, rounds_left - 1))
    for column in loop(rank):
        squares = Variable(zeros())
        for row in loop(rows):
            squares.set(fma(columns(row, column), columns(row, column), squares))
        scale = select(squares > 1e-60, 1 / sqrt(squares), 0.0)
        for row in loop(rows):
            columns.set(row, column, columns(row, column) * scale)


def _rotate(matrix: Matrices, rows: Value, pair: tuple[Value, Value], cosine: Value, sine: Value) -> None:
    first, second = pair
    for row in loop(rows):
        one, other = matrix(row, first), matrix(row, second)
        matrix.set(row, first, cosine * one - sine * other)
        matrix.set(row, second, sine * one + cosine * other)
