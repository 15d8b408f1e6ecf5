"""Seconds per ALS and HOOI sweep, on a stored array against the peers in memory."""

from collections import defaultdict
from functools import partial
from statistics import geometric_mean

import arraydb

from .arrays import HALF_GIGABYTE, bases, stored
from .measure import chosen, fastest, per_sweep, shape_text, table
from .peers import Peers


def our_sweep(fit, array, start, **options):
    rank = start[0].shape[1] if fit is arraydb.cp else [factor.shape[1] for factor in start]
    method = "als" if fit is arraydb.cp else "hooi"
    run = partial(fit, array, rank=rank, method=method, init=start, tol=0, **options)
    run(max_iter=1)
    # Twelve sweeps are a whole number of periods of a multi-sweep tree up to order 5.
    return per_sweep(lambda sweeps: run(max_iter=sweeps), 1, 13)


def main():
    row = table("Sweeps", "Work", "Shape", "Rank", "arraydb (s)", "Fastest peer (s)", "Peer", "Ratio")
    ratios = defaultdict(list)
    for shape, rank in HALF_GIGABYTE:
        if not chosen(shape_text(shape)):
            continue
        with stored(shape, rank) as (x, array, factors):
            peers, start = Peers(x), bases(factors)
            ranks = shape_text([basis.shape[1] for basis in start])
            for work, fit, given, contenders, label in [
                ("CP", arraydb.cp, factors, peers.cp_sweeps(factors), rank),
                ("HOOI", arraydb.tucker, start, peers.hooi_sweeps(start), ranks),
            ]:
                ours = our_sweep(fit, array, given)
                theirs, peer = fastest(contenders, lambda sweep, repeats: per_sweep(sweep, 1, 4, repeats))
                row(work, shape_text(shape), label, ours, theirs, peer, theirs / ours)
                ratios[work, f"order {len(shape)}" if work == "CP" else "all"].append(theirs / ours)
    for (work, shapes), each in sorted(ratios.items()):
        row(work, f"Geometric mean, {shapes}", "", "", "", "", geometric_mean(each))
