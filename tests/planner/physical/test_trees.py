from itertools import permutations
from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraydb
from arraydb.planner import cp_tree, tucker_tree
from arraydb.planner.physical.dimension_trees.operation_counts import TuckerOperations
from arraydb.planner.physical.dimension_trees.search import balanced_tree, flat_tree
from arraydb.planner.physical.dimension_trees.time_costs import CpTime, Layout, choose_cp_tree
from arraydb_operators.tensors.dense.mttkrps import path_cells
from arraydb_operators.tensors.ttm_order import chain_cost, chain_order

shapes = st.lists(st.integers(1, 40), min_size=2, max_size=5)


@pytest.mark.parametrize(
    ("shape", "ranks", "flat", "binary", "best"),
    [
        ((100, 100, 100), (10, 10, 10), 33000000, 23000000, 23000000),
        ((100, 80, 60, 40), (5, 20, 10, 30), 621600000, 419200000, 419200000),
        ((20, 30, 40, 50, 60), (10, 3, 20, 5, 6), 1472400000, 731520000, 731520000),
        ((4, 4, 4, 200, 200, 200), (1, 1, 1, 200, 200, 200), 71136000000, 60704000000, 59616000000),
    ],
)
def test_known_tucker_costs(shape, ranks, flat, binary, best):
    costs = TuckerOperations(shape, ranks)
    assert costs.of(flat_tree(costs)) == flat
    assert tucker_tree(shape, ranks).cost == binary <= costs.of(balanced_tree(costs))
    assert tucker_tree(shape, ranks, binary=False).cost == best


@pytest.mark.parametrize(
    ("shape", "rank", "binary", "best"),
    [
        ((2, 2, 2), 5, 226, 204),
        ((100, 100, 100), 10, 22503000, 22503000),
        ((100, 80, 60, 40), 16, 653508480, 653508480),
        ((20, 30, 40, 50, 60), 8, 1297105600, 1297105600),
    ],
)
def test_known_cp_costs(shape, rank, binary, best):
    assert (cp_tree(shape, rank).cost, cp_tree(shape, rank, binary=False).cost) == (binary, best)


@pytest.mark.parametrize(
    ("shape", "rows", "cost", "order"),
    [((100, 80, 60, 40), (5, 20, 10, 30), 110000000, (0, 2, 1, 3)), ((10, 50, 30), (40, 5, 30), 180000, (1, 2, 0))],
)
def test_known_chains(shape, rows, cost, order):
    rows = dict(enumerate(rows))
    assert (chain_order(shape, rows), chain_cost(shape, rows, order)) == (order, cost)


def partitions(items):
    if not items:
        yield []
        return
    for partition in partitions(items[1:]):
        yield [items[:1], *partition]
        for at, part in enumerate(partition):
            yield [*partition[:at], items[:1] + part, *partition[at + 1 :]]


def brute_force(modes, edge, binary):
    divisions = [parts for parts in partitions(modes) if len(parts) == 2 or (len(parts) > 2 and not binary)]
    return min((sum(edge(modes, p) + brute_force(p, edge, binary) for p in parts) for parts in divisions), default=0)


@given(shapes, st.integers(1, 30), st.booleans())
def test_cp_equals_brute_force(shape, rank, binary):
    def edge(parent, child):
        cells = prod(shape[mode] for mode in parent)
        matricize = cells if len(parent) == len(shape) else rank * cells
        return matricize + rank * cells + rank * cells // prod(shape[mode] for mode in child)

    tree = cp_tree(shape, rank, binary)
    assert tree.cost == brute_force(list(range(len(shape))), edge, binary)
    assert sorted(tree.mode_order) == list(range(len(shape)))


@given(shapes, st.data(), st.booleans())
def test_tucker_equals_brute_force_over_every_chain_order(shape, data, binary):
    ranks = [data.draw(st.integers(1, 45)) for _ in shape]

    def chain(parent, order):
        sides, cost = [shape[m] if m in parent else ranks[m] for m in range(len(shape))], 0
        for mode in order:
            cost, sides[mode] = cost + prod(sides) * ranks[mode], ranks[mode]
        return cost

    def edge(parent, child):
        return min(chain(parent, order) for order in permutations(set(parent) - set(child)))

    assert tucker_tree(shape, ranks, binary).cost == brute_force(list(range(len(shape))), edge, binary)


def test_past_the_exhaustive_order_the_heuristic_still_beats_the_fixed_trees():
    shape, ranks = tuple(range(3, 19)), (2,) * 16
    costs, tree = TuckerOperations(shape, ranks), tucker_tree(shape, ranks)
    assert tree.mode_order == tuple(range(16))
    assert tree.cost <= costs.of(balanced_tree(costs)) < costs.of(flat_tree(costs))


@pytest.mark.parametrize("room", [10**5, 10**6, 10**7, 10**9])
def test_the_tree_that_runs_fits_its_room_and_is_no_slower_than_flat(room):
    layout = Layout((90, 80, 70, 60), 8, (30, 40, 35, 30))
    tree, time = choose_cp_tree(layout, 16, "optimal", room), CpTime(layout, 16)
    assert 8 * 16 * path_cells(tree, layout.shape) <= room
    assert time.of(tree) / tree.sweeps <= time.of(flat_tree(time))


def test_a_three_way_array_takes_three_passes_in_two_sweeps():
    tree = choose_cp_tree(Layout((400, 400, 400), 8, (100, 100, 100)), 10, "optimal", 10**9)
    assert (len(tree.children), tree.sweeps, tree.leaves) == (3, 2, 2 * tree.mode_order)


@pytest.mark.parametrize(("shape", "rank"), [((), 1), ((2, 0), 1), ((2, 2), 0), ((2, 2.5), 1), ((2,) * 25, 1)])
def test_bad_sizes_are_refused(shape, rank):
    with pytest.raises(arraydb.Error, match=r"must be|needs"):
        cp_tree(shape, rank)
