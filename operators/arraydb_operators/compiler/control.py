"""Loops, branches and checks that happen when a kernel runs.

The body of each is recorded once, so Python's `break`, `continue` and `return` must not be used inside one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .listing import listing
from .values import INT64, Value, Variable, as_value

FAILURE, FINISH = "%failure", "finish"
"""The variable that points to the message of a failed check, and the block at which a kernel ends."""


def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    """`for _ in repeat_while(lambda: done < count):` is a `while` loop."""
    code = listing()
    test, body, after = code.name("test"), code.name("body"), code.name("after")
    code.jump(test)
    code.begin_block(test)
    code.branch(condition().name, body, after)
    code.begin_block(body)
    yield
    code.jump(test)
    code.begin_block(after)


def loop(first: Value | int, stop: Value | int | None = None, step: Value | int = 1) -> Iterator[Value]:
    """Like `range`. To count down, `step` must be a Python number."""
    start, end = (as_value(each).astype(INT64) for each in ((0, first) if stop is None else (first, stop)))
    counter, descends = Variable(start), isinstance(step, int) and step < 0
    for _ in repeat_while(lambda: counter > end if descends else counter < end):
        yield counter.get()
        counter.set(counter.like(f"add nsw i64 {counter.name}, {as_value(step).astype(INT64).name}"))


@contextmanager
def when(condition: Value) -> Iterator[None]:
    """`if`. For `else`, follow it with `when(~condition)`, which LLVM joins to it."""
    code = listing()
    body, after = code.name("then"), code.name("after")
    code.branch(condition.name, body, after)
    code.begin_block(body)
    yield
    code.jump(after)
    code.begin_block(after)


def require(condition: Value, message: str) -> None:
    """End the kernel, and raise `ValueError` in its caller, unless the condition holds.

    Nothing else checks bounds, so a kernel begins by requiring that the shapes of its arguments agree.
    """
    code = listing()
    failed, passed = code.name("failed"), code.name("passed")
    code.branch(condition.name, passed, failed)
    code.begin_block(failed)
    code.lines.append(f"store ptr {code.text_constant(message)}, ptr {FAILURE}")
    code.jump(FINISH)
    code.begin_block(passed)
