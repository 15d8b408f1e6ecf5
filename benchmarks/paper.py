"""The experiments of the 2PCP paper (Li, Huang, Candan and Sapino, 2016), on two threads under a 1 GB limit."""

import numpy as np
from matplotlib.figure import Figure

import arraydb
from arraydb_operators.two_phase.schedules import SCHEDULES
from tests.textbook import real_array

from .arrays import Planted
from .measure import PLOTS, scratch_folder, table

POLICIES = ("lru", "mru", "forward")
PARTITIONS = (2, 4, 8)


def two_phase(array, rank, **options):
    return arraydb.cp(array, rank, method="2pcp", polish=0, **options)


def build(kind, shape, formula):
    dimensions = "; ".join(f"{name}=0:{side - 1}" for name, side in zip("ijk", shape, strict=False))
    return f"build(<v: {kind}> [{dimensions}], {formula})"


def scattered(side, kind, density):
    return build(kind, [side] * 3, f"CASE WHEN random() < {density} THEN random() ELSE 0 END")


def planted(side, kind, rank):
    """A diagonal core times random factors."""
    factors = ", ".join([build(kind, [side, rank], "random() - 0.5")] * 3)
    return f"TTM({build(kind, [rank] * 3, 'i = j AND j = k')}, [{factors}], mode => [0, 1, 2])"


def store(db, expression):
    db.sql(f"DROP ARRAY IF EXISTS x; CREATE ARRAY x AS {expression}")
    return db["x"]


def tables(db):
    row = table("Table I: density 0.2, rank 10, 2 x 2 x 2 blocks", "Array", "Paper (s)", "arraydb (s)", "Fit")
    for side, kind, theirs in [(500, "double", "92.9"), (1000, "double", "441.5"), (1500, "float", "1513.9")]:
        model = two_phase(store(db, scattered(side, kind, 0.2)), 10, blocks=2)
        row(f"{side}^3 {kind}", theirs, model.stats["seconds"], f"{model.fit:.4f}")

    columns = (
        "Array",
        "Policy",
        "Paper (min)",
        "arraydb (min)",
        "Phase 1 (s)",
        "Phase 2 (s)",
        "Virtual iterations",
        "Swaps",
    )
    row = table("Table II: 1000^3, rank 100, 4 x 4 x 4 blocks, Z order, buffer 1/3", *columns, "Fit")
    for name, expression, papers in [
        ("density 0.49", scattered(1000, "float", 0.49), {"forward": 64.4, "lru": 74.1}),
        ("planted", planted(1000, "float", 100), {"forward": ""}),
    ]:
        array = store(db, expression)
        for policy, theirs in papers.items():
            db.sql("SET buffer_policy = ?", [policy])
            model = two_phase(array, 100, blocks=4, schedule="z", buffer=1 / 3)
            stats, phases = model.stats, (model.stats[phase]["seconds"] for phase in ("phase_1", "phase_2"))
            counts = stats["virtual_iterations"], stats["swaps"]
            row(name, policy, theirs, stats["seconds"] / 60, *phases, *counts, f"{model.fit:.4f}")


def figure_12(db):
    row = table("Figure 12: swaps per virtual iteration, LRU / MRU / forward", "Partitions", "Buffer", *SCHEDULES)
    array, figure = db.create("small", Planted((16, 16, 16), 1).whole()), Figure((10, 7), layout="constrained")
    for partitions, panels in zip(PARTITIONS, figure.subplots(3, 3, sharey="row"), strict=True):
        for (share, label), panel in zip([(1 / 3, "1/3"), (1 / 2, "1/2"), (2 / 3, "2/3")], panels, strict=True):
            swaps = {}
            for at, policy in enumerate(POLICIES):
                db.sql("SET buffer_policy = ?", [policy])
                options = {"blocks": partitions, "buffer": share, "tol": 0, "max_iter": 100}
                swaps[policy] = [
                    two_phase(array, 1, schedule=name, **options).stats["swaps"] / 100 for name in SCHEDULES
                ]
                panel.bar(np.arange(4) + (at - 1) * 0.27, swaps[policy], 0.27, label=policy)
            panel.set_xticks(range(4), SCHEDULES)
            panel.set_title(f"{partitions} partitions, buffer {label}")
            row(
                partitions,
                label,
                *(" / ".join(f"{each:.2f}" for each in cell) for cell in zip(*swaps.values(), strict=True)),
            )
        panels[0].set_ylabel("swaps per virtual iteration")
    figure.axes[0].legend()
    figure.savefig(PLOTS / "swaps.png", dpi=80)


def figure_13(db):
    title = "Figure 13: fit after 200 virtual iterations at rank 10, and MB swapped in to come within 0.002 of the best"
    row = table(title, "Array", "Partitions", *SCHEDULES)
    arrays = {"planted": Planted((160,) * 3, 10, 0.1, 0.5).whole(), **{n: real_array(n) for n in ("pines", "a1b_anom")}}
    figure = Figure((10, 3.2), layout="constrained")
    for (name, x), panel in zip(arrays.items(), figure.subplots(1, 3), strict=True):
        array = db.create(name, x)
        for partitions in PARTITIONS:
            options = {"blocks": partitions, "buffer": 0.5 if partitions == 2 else 1 / 3, "tol": 0, "max_iter": 200}
            models = [two_phase(array, 10, schedule=schedule, **options) for schedule in SCHEDULES]
            goal, cells = max(model.history[-1] for model in models) - 0.002, []
            for schedule, model in zip(SCHEDULES, models, strict=True):
                needed = next((at for at, fit in enumerate(model.history, 1) if fit >= goal), None)
                read = "never" if needed is None else f"{needed * model.stats['phase_2']['bytes_read'] / 200e6:.2g}"
                cells.append(f"{model.fit:.4f}, {read}")
                if partitions == 8:
                    panel.semilogx(range(1, 201), model.history, label=schedule)
            row(name, partitions, *cells)
        panel.set(title=f"{name}, 8 partitions", xlabel="virtual iteration", ylabel="estimated fit")
    figure.axes[0].legend()
    figure.savefig(PLOTS / "accuracy.png", dpi=80)


def main():
    with scratch_folder(15) as folder, arraydb.connect(folder / "paper.adb", memory_limit="1GB", threads=2) as db:
        figure_12(db)
        figure_13(db)
        tables(db)
