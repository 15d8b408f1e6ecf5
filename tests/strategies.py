"""Hypothesis strategies for arrays, chunkings and dimension trees."""

import numpy as np
from hypothesis import strategies as st

from arraydb_operators.tensors.dimension_tree import Node

policies = st.sampled_from(["forward", "lru", "mru"])


@st.composite
def chunked(draw, orders=(2, 5), sides=(1, 6)):
    """An array and a chunk shape."""
    shape = draw(st.lists(st.integers(*sides), min_size=orders[0], max_size=orders[1]))
    chunks = [draw(st.integers(1 if len(shape) < 4 else 2, side + 1)) for side in shape]
    return np.random.default_rng(draw(st.integers(0, 99))).standard_normal(shape), chunks


@st.composite
def trees(draw, order):
    """Any tree: binary or not, and over one sweep or several."""

    def grow(parent, sequence, root=False):
        modes, children = tuple(sorted(set(sequence))), []
        while len(modes) > 1 and sequence:
            size = draw(st.integers(1, min(len(modes) - 1, len(sequence))))
            children.append(grow(modes, sequence[:size]))
            sequence = sequence[size:]
        steps = () if root else tuple(draw(st.permutations([mode for mode in parent if mode not in modes])))
        return Node(modes, steps, tuple(children))

    return grow((), list(draw(st.permutations(range(order)))) * draw(st.integers(1, 3)), root=True)
