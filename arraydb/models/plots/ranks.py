"""The picture of CP_RANKS: each measure of a fit against the rank."""

from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from .axis import shortened
from .figures import panels

_MOST_TICKS = 12


def draw_ranks(name: str, rows: Values, figure: Any) -> None:
    """`rows` is the table, as a structured array."""
    rows = np.sort(rows, order="rank")
    ranks, degenerate = rows["rank"], rows["degenerate"]
    measures = {
        "fit": rows["fit"],
        "core consistency (%), cut off at 0": np.maximum(rows["core_consistency"], 0),
        "starts that agree (%)": 100 * rows["agreed"] / rows["starts"],
        "error on held-out cells": rows["held_out_error"],
    }
    for panel, (title, values) in zip(panels(figure, 4, shortened(name, 80)), measures.items(), strict=True):
        panel.plot(ranks, values, marker="o")
        crosses = panel.plot(ranks[degenerate], values[degenerate], "X", color="C3", markersize=11)
        panel.set_title(title, fontsize="medium")
        panel.set(xlabel="rank", xlim=(ranks[0] - 0.5, ranks[-1] + 0.5))
        panel.set_xticks(ranks[:: -(-len(ranks) // _MOST_TICKS)])
        panel.ticklabel_format(axis="y", useOffset=False)
        if "%" in title:
            panel.set_ylim(-5, 105)
        if np.isnan(values).all():
            panel.text(0.5, 0.5, "not available", ha="center", transform=panel.transAxes)
    if degenerate.any():
        figure.legend(crosses, ["degenerate: components cancel each other"], loc="outside lower center", frameon=False)
