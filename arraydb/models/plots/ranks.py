"""The picture of CP_RANKS: each measure of a fit against the rank."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraydb_operators.cp.matching import congruences
from arraydb_storage.schema.values import Values

from ..family import ModelValue
from .axis import shortened
from .figures import panels

_MOST_TICKS = 12


def draw_ranks(name: str, table: Mapping[str, Values], starts: Mapping[int, Sequence[ModelValue]], figure: Any) -> None:
    """With `starts`, which has the models at each rank with the best first, two more panels show those."""
    rows = {key: each[np.argsort(table["rank"])] for key, each in table.items()}
    ranks, degenerate, chosen = rows["rank"], rows["degenerate"], rows["chosen"]
    measures = {
        "fit": rows["fit"],
        "core consistency (%), cut off at 0": np.maximum(rows["core_consistency"], 0),
        "starts that agree (%)": 100 * rows["agreed"] / rows["starts"],
        "held-out error and its standard error": rows["held_out_error"],
    }
    grid, marks = panels(figure, 6 if starts else 4, shortened(name, 80)), dict[str, Any]()
    for panel, (title, values) in zip(grid, measures.items(), strict=False):
        panel.plot(ranks, values, marker="o")
        crosses = panel.plot(ranks[degenerate], values[degenerate], "X", color="C3", markersize=11)
        marks |= {"degenerate: components cancel each other": crosses[0]} if degenerate.any() else {}
        panel.set_title(title, fontsize="medium")
        if "%" in title:
            panel.set_ylim(-5, 105)
        if np.isnan(values).all():
            panel.text(0.5, 0.5, "not available", ha="center", transform=panel.transAxes)
    grid[3].errorbar(ranks, rows["held_out_error"], rows["held_out_se"], fmt="none", color="C0", capsize=3)
    for rank, models in starts.items():
        places = rank + np.linspace(-0.15, 0.15, len(models)) * (len(models) > 1)
        grid[4].plot(places, [1 - each.record["fit"] for each in models], "o", color="C0", markersize=3)
        grid[5].plot(places[1:], [_similarity(models[0], each) for each in models[1:]], "o", color="C0", markersize=3)
    if starts:
        grid[4].set_title("relative error of each start", fontsize="medium")
        grid[5].set_title("similarity of each start to the best", fontsize="medium")
        grid[5].set_ylim(-0.05, 1.05)
    for panel in grid:
        panel.set(xlabel="rank", xlim=(ranks[0] - 0.5, ranks[-1] + 0.5), xticks=ranks[:: -(-len(ranks) // _MOST_TICKS)])
        panel.ticklabel_format(axis="y", useOffset=False)
        for rank in ranks[chosen]:
            marks[f"chosen: rank {rank}"] = panel.axvline(rank, color="0.5", linestyle="--", linewidth=1)
    if marks:
        figure.legend(marks.values(), marks, loc="outside lower center", ncols=2, frameon=False)


def _similarity(best: ModelValue, other: ModelValue) -> float:
    """The mean congruence of the components, once they are paired."""
    from scipy.optimize import linear_sum_assignment  # Deferred for start-up time.

    found = congruences(*([np.nan_to_num(factor) for factor in each.numbers.factors] for each in (best, other)))
    return float(found[linear_sum_assignment(found, maximize=True)].mean())
