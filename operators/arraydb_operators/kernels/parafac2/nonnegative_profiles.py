"""The step of ADMM that updates the non-negative profiles of every slice, and their multipliers."""

from ...compiler import Array, Value, Variable, fma, kernel, lane_numbers, loop, maximum, reduce_lanes, require
from .lanes import lane_count, zeros

_ROUNDS = 2


@kernel
def update_profiles(
    slices: Array,
    shifted: Array,
    profiles: Array,
    equations: tuple[Array, Array, Array, Array],
    carried: Value,
    work: Array,
) -> Value:
    """`slices` is K x L x J. `profiles` receives the result, and `shifted` holds it plus the scaled multipliers.

    For each slice, `equations` has: the matrix that takes `shifted` to the nearest profiles with the shared cross
    products; the matrix that takes the slice to the right-hand side; the normal equations' matrix, with the penalty on
    its diagonal; and the penalty. The multipliers are first multiplied by `carried`. Returns the sum of the squared
    distances between the result and those nearest profiles.
    """
    couplings, loadings, systems, penalties = equations
    (count, side, length), rank, lanes = slices.shape, shifted.shape[1], lane_count()
    agree = shifted.has_shape(count, rank, length) & profiles.has_shape(count, rank, length)
    agree &= couplings.has_shape(count, rank, rank) & systems.has_shape(count, rank, rank)
    agree &= loadings.has_shape(count, rank, side) & penalties.has_shape(count) & work.has_shape(4, rank, lanes)
    require(agree, "the slices, the profiles and their equations have different shapes")
    coupled, multipliers, right, solution = (work.part(at) for at in range(4))
    gap = Variable(zeros())
    for at in loop(count):
        for column in loop(0, length, lanes):
            mask = lane_numbers(lanes) < length - column
            for row in loop(rank):
                nearest, pull = Variable(zeros()), Variable(zeros())
                for other in loop(rank):
                    nearest.set(
                        fma(couplings[at, row, other], shifted.at(at, other, column).load(lanes, mask), nearest)
                    )
                for other in loop(side):
                    pull.set(fma(loadings[at, row, other], slices.at(at, other, column).load(lanes, mask), pull))
                multiplier = carried * (shifted.at(at, row, column).load(lanes, mask) - nearest)
                coupled.at(row).store(nearest.get())
                multipliers.at(row).store(multiplier)
                right.at(row).store(fma(penalties[at], nearest - multiplier, pull))
                solution.at(row).store(maximum(nearest.get(), 0.0))
            for _ in loop(_ROUNDS):
                for row in loop(rank):
                    excess = Variable(-right.at(row).load(lanes))
                    for other in loop(rank):
                        excess.set(fma(systems[at, row, other], solution.at(other).load(lanes), excess))
                    moved = fma(-1 / systems[at, row, row], excess, solution.at(row).load(lanes))
                    solution.at(row).store(maximum(moved, 0.0))
            for row in loop(rank):
                entries = solution.at(row).load(lanes)
                distance = entries - coupled.at(row).load(lanes)
                gap.set(fma(distance, distance, gap))
                profiles.at(at, row, column).store(entries, mask)
                shifted.at(at, row, column).store(entries + multipliers.at(row).load(lanes), mask)
    return reduce_lanes(gap.get())
