"""The microkernel's small operand: a Khatri-Rao product of factors, transposed and padded with zeros."""

from dataclasses import replace

from ...compiler import Array, Variable, constant, kernel, lane_numbers, loop, processor, require, splat

LINE_BYTES = 64


@kernel
def pack_khatri_rao(factors: tuple[Array, ...], out: Array) -> None:
    """Each factor is R x I, and the last one's index runs fastest down `out`, whose width is whole cache lines.

    `out` is row-major and has one spare row, since the product begins at its first cache line.
    """
    lanes, height, width, rank = processor().lanes(out.dtype), out.shape[0] - 1, out.shape[1], factors[0].shape[0]
    out = replace(out, start=out.start.aligned(LINE_BYTES))
    rows = constant(1)
    for factor in factors:
        require(factor.shape[0] == rank, "the factors differ in rank")
        rows *= factor.shape[1]
    require(
        (rows == height) & (rows > 0) & (rank <= width) & (out.strides[0] % LINE_BYTES == 0),
        "the factors do not fit the array",
    )
    for start in loop(0, width, lanes):
        out.at(0, start).store(splat(1, lanes, out.dtype))
    filled = Variable(1)
    for factor in reversed(factors):
        for column in loop(factor.shape[1] - 1, -1, -1):  # The first rows are read by all, so they change last.
            for start in loop(0, width, lanes):
                components = lane_numbers(lanes) + start
                weights = factor.at(0, column).gather(components * factor.strides[0], components < rank)
                for row in loop(filled):
                    out.at(column * filled + row, start).store(weights * out.at(row, start).load(lanes))
        filled *= factor.shape[1]
