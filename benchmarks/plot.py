"""The README's plot: fit against time on one planted array."""

from math import inf

from matplotlib.figure import Figure

import arraydb

from .answer import SEED
from .arrays import Planted
from .measure import PLOTS, seconds
from .race import race

RANK = 10


def main():
    x = Planted((350, 350, 350), RANK, noise=0.1, collinearity=0.7, seed=SEED).whole()
    panel = Figure((7.5, 3.6), layout="constrained").subplots()
    with arraydb.connect() as db:
        array = db.create("x", x)
        fit, taken = arraydb.cp(array, RANK).fit, seconds(lambda: arraydb.cp(array, RANK))
        panel.plot(taken, fit, "k*", markersize=14, label="arraydb, whole run")
    for name, trace in race(x, RANK, inf, 15.0, to_the_end=True)[2].items():
        points = [point for point in trace if point[1] > 0]
        panel.plot(*zip(*points, strict=True), "o" if len(points) == 1 else "-", label=name)
    panel.set(xscale="log", xlabel="seconds", ylabel="fit", ylim=(fit - 0.12, fit + 0.01))
    panel.set_title("CP of 350 x 350 x 350 at rank 10, cosine 0.7, noise 10%")
    panel.figure.legend(loc="outside right center")
    panel.figure.savefig(PLOTS / "fit-against-time.png", dpi=100)
    print(f"\nPlot: arraydb reached {fit:.5f} in {taken:.3g} s")
