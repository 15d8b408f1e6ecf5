"""Wall time to the answer on public data.

The amino-acid array (Bro 1997) is in no Python package. Set AMINO to a `.npy` file of it to include it.
"""

import os
from statistics import geometric_mean

import numpy as np

from tests.textbook import real_array

from .answer import COLUMNS, compare
from .measure import table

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
}
"""The best of several starts of pyttb or TensorLy, at a tolerance of 1e-10."""
DEGENERATE = {"amino": [(4, 0.97753447)], "covid": [(3, 0.53029602), (6, 0.61688331)], "pines": [(5, 0.90572156)]}
"""Where those libraries do not converge, the fits that they reach. They are not asked to match a better one."""


def main():
    row, ratios = table("Real arrays, in memory", *COLUMNS), []
    for name, cases in CONVERGED.items():
        if name != "amino" or "AMINO" in os.environ:
            x = np.load(os.environ["AMINO"]) if name == "amino" else real_array(name)
            ratios += [
                compare(row, name, x, x, *case, patience=5.0, at_most_known=True)
                for case in cases + DEGENERATE.get(name, [])
            ]
    row("Geometric mean", "", "", "", "", "", geometric_mean(ratios))
