"""Loops over the cells of an array, for use inside a kernel."""

from collections.abc import Iterator

from ...compiler import Value, lane_numbers, loop, when


def vectors(length: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """A loop over whole vectors, and then over a last part of one, which has a mask."""
    whole = length - length % lanes
    for at in loop(0, whole, lanes):
        yield at, None
    with when(whole < length):
        yield whole, lane_numbers(lanes) < length - whole


def rows(shape: tuple[Value, ...]) -> Iterator[tuple[Value, ...]]:
    """Nested loops over all axes but the last."""
    if len(shape) < 2:
        yield ()
    else:
        for at in loop(shape[0]):
            yield from ((at, *rest) for rest in rows(shape[1:]))
