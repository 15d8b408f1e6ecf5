"""Dimension trees (Kaya and Robert, 2018), which share partial products among the updates of a sweep."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ..arrays.chunked import Modes

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    """The array with every mode but `modes` multiplied by its factor.

    Leaves, left to right, are the order of updates. A root whose leaves go round the modes more than once is a
    multi-sweep tree (Ma and Solomonik, 2021): a child then lives on from the end of one sweep into the next.
    """

    modes: Modes
    """The modes that are not yet multiplied, in ascending order."""
    steps: Modes = ()
    """The modes that turn the parent into this node, in the order to multiply them."""
    children: tuple["Node", ...] = ()
    fused: bool = False
    """For a CP root with two children, a leaf and the rest: whether both are computed from one read, slab by slab."""
    at_once: bool = False
    """For a CP root: whether the factors stay the same throughout a walk, so that one read may give all the leaves."""

    @cached_property
    def leaves(self) -> Modes:
        return tuple(mode for child in self.children for mode in child.leaves) or self.modes

    @property
    def mode_order(self) -> Modes:
        """For a root: the order in which every sweep updates the modes."""
        return self.leaves[: len(self.modes)]

    @property
    def sweeps(self) -> int:
        """For a root: how many sweeps one walk makes."""
        return len(self.leaves) // len(self.modes)

    @property
    def reads(self) -> float:
        """For a root: how many times a sweep reads the array."""
        return 1 if self.fused or self.at_once else len(self.children) / self.sweeps


def walk(
    node: Node, tensor: T, descend: Callable[[T, Node, Node], AbstractContextManager[T]]
) -> Generator[tuple[int, T], None, None]:
    """Yield each leaf's mode and tensor, for the caller to update that factor before the walk goes on.

    A node is computed from its parent with the factors of that moment, and is freed after its last leaf: the next
    update is to a mode that was multiplied into it. Only one path from the root is ever in memory.
    """
    for child in node.children:
        with descend(tensor, node, child) as below:
            if child.children:
                yield from walk(child, below, descend)
            else:
                yield child.modes[0], below
