"""Wall time to the answer on public data.

Four arrays are in no Python package. To include them, set REAL_DATA to a folder that holds these files:

- `aminoacids.mat`: Bro 1997, University of Copenhagen; from the Tensor Toolbox (BSD-2-Clause).
- `dorrit.mat` and `sugar.mat`: Bro's N-way toolbox, by way of github.com/andrewssobral/nway (BSD-2-Clause).
- `hangzhou.mat`: metro passenger counts, from github.com/xinychen/transdim (MIT).

`dorrit` and `sugar` have holes. ROWS picks rows by their array and work, as in `ROWS="sugar|covid CP 4"`.
"""

import logging
import os
from pathlib import Path

from scipy.io import loadmat

from tests.textbook import real_array

from .answer import COLUMNS, compare, work_text
from .measure import chosen, mean_ratio, table

FILES = {
    "amino": ("aminoacids.mat", "X"),
    "dorrit": ("dorrit.mat", "EEM"),
    "sugar": ("sugar.mat", "X"),
    "hangzhou": ("hangzhou.mat", "tensor"),
}
"""Each array's file, and its variable there."""
CONVERGED = {
    "amino": [(1, 0.40325883), (2, 0.63631742), (3, 0.97495148), ([3, 3, 3], 0.97553711)],
    "covid": [(1, 0.42918309), (2, 0.49410174), (4, 0.56534722), ([3, 3, 3], 0.5333671), ([6, 4, 5], 0.6162483)],
    "pines": [(1, 0.85901534), ([10, 10, 5], 0.92478463), ([30, 30, 10], 0.95168117)],
    "a1b_anom": [
        (1, 0.63118783),
        (2, 0.67170958),
        (3, 0.71048657),
        ([5, 5, 5], 0.77070393),
        ([20, 10, 10], 0.86424639),
    ],
    "sugar": [(2, 0.90437303), (3, 0.94270044), (4, 0.96875921)],
    "dorrit": [(2, 0.52559632), (3, 0.65887389), (4, 0.70499293)],
    "hangzhou": [(1, 0.54348989), (3, 0.78495844), ([5, 5, 5], 0.84572913), ([15, 8, 12], 0.89213134)],
}
"""The best of several starts of the peers, at a tolerance of 1e-10 or less."""
DEGENERATE = {"amino": [(4, 0.97753447)], "covid": [(3, 0.53029602), (6, 0.61688331)], "pines": [(5, 0.90572156)]}
"""Where those libraries do not converge, the fits that they reach. They are not asked to match a better one."""


def load(name):
    if name not in FILES:
        return real_array(name)
    file, variable = FILES[name]
    stored = loadmat(Path(os.environ["REAL_DATA"], file))[variable]
    return stored[0, 0]["data"] if stored.dtype.names else stored


def main():
    logging.disable(logging.WARNING)  # pyttb logs at every step.
    row, ratios = table("Real arrays, in memory", *COLUMNS), []
    for name, cases in CONVERGED.items():
        if name in FILES and "REAL_DATA" not in os.environ:
            row(name, "not run, since REAL_DATA is not set", *[""] * 5)
            continue
        x = load(name)
        for rank, fit in cases + DEGENERATE.get(name, []):
            if chosen(f"{name} {work_text(rank)}"):
                ratios.append(compare(row, name, x, x, rank, fit, patience=5.0, at_most_known=True))
    row("Geometric mean", "", "", "", "", "", mean_ratio(ratios))
