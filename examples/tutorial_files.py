"""Writes the raw files of a tutorial into the current folder: `python tutorial_files.py spikes`."""

import sys
from pathlib import Path

import numpy as np


def bump(places, centre, width):
    return np.exp(-(((places - centre) / width) ** 2))


def fluorescence(random):
    """Simulated exports of a fluorometer: three dyes, a blank, Rayleigh scatter, noise, and one contaminated sample."""
    em, ex = np.arange(280, 502, 4)[:, None], np.arange(240, 365, 5)
    dyes = [
        bump(em, *peak[:2]) * bump(ex, *peak[2:])
        for peak in [(350, 30, 278, 18), (305, 16, 272, 13), (430, 45, 320, 35)]
    ]
    blank = 4 * bump(1e7 / ex - 1e7 / em, 3400, 400) + 1

    def export(path, signal, noise=0.15):
        values = signal + blank + random.uniform(100, 300) * bump(em, ex, 4) + random.normal(0, noise, blank.shape)
        Path(path).parent.mkdir(exist_ok=True)
        rows = np.column_stack([em, values])
        np.savetxt(path, rows, "%.5g", ",", header="," + ",".join(map(str, ex)), comments="")

    amounts = random.uniform(0.5, 5, (27, 3))
    for number, own in enumerate(amounts, 1):
        stray = 6 * bump(em, 470, 15) * bump(ex, 260, 12) * (number == 7)
        export(
            f"eems/S{number}.csv" if number <= 24 else f"unknown/U{number - 24}.csv",
            np.tensordot(own * [12, 7, 4], dyes, 1) + stray,
        )
    export("blank.csv", 0, noise=0.01)  # The mean of many scans.
    lines = [f"S{number},{own[0]:.3f}" for number, own in enumerate(amounts[:24], 1)]
    Path("standards.csv").write_text("\n".join(["sample,tryptophan", *lines]))
    return amounts[24:, 0]


def spikes(random):
    """Simulated spike counts of 40 neurons in 90 trials of different lengths, with three assemblies."""
    import h5py

    is_left, time = random.random(90) < 0.5, np.arange(60)
    gains = np.stack([np.where(is_left, 1, 0.15), np.where(is_left, 0.15, 1), np.linspace(1.2, 0.2, 90)], 1)
    neurons = random.random((3, 40)) * (np.arange(40) * 3 // 40 == np.arange(3)[:, None]) + 0.05
    courses = np.stack([bump(time, 22, 7), bump(time, 30, 9), bump(time, 8, 4)]) + 0.02
    with h5py.File("session.h5", "w") as file:
        for trial, own in enumerate(gains * random.uniform(0.8, 1.2, gains.shape)):
            counts = random.poisson(1.5 * (neurons.T * own) @ courses)[:, : random.integers(45, 61)]
            file[f"trials/t{trial}"] = counts.astype(np.int16)
    lines = [f"t{trial},{'left' if each else 'right'}" for trial, each in enumerate(is_left)]
    Path("trials.csv").write_text("\n".join(["trial,cue", *lines]))


def climate(random):
    """The Met Office's OSTIA sea temperatures from iris-sample-data: a file for each year, and one for a new month."""
    import iris_sample_data
    import xarray

    with xarray.open_dataset(Path(iris_sample_data.path, "ostia_monthly.nc")) as whole:
        sst = whole.surface_temperature.reset_coords(drop=True).rename("sst")
        for each in sst.coords.values():
            each.attrs.pop("bounds", None)
        Path("sst").mkdir(exist_ok=True)
        for year, months in sst[:-1].groupby("time.year"):
            months.to_netcdf(f"sst/{year}.nc")
        sst[-1:].to_netcdf("september.nc")


def events(random):
    """A simulated log of 2,000 listeners, who each prefer one of three genres, and each genre a time of day."""
    genres, peaks = np.array(["jazz", "news", "pop"]), np.array([21, 7, 15])
    lines = [f"{genres[item % 3]}-{item // 3},{genres[item % 3]}" for item in range(300)]
    Path("items.csv").write_text("\n".join(["item,genre", *lines]))
    for path, count, first, days, users in [
        ("log.csv", 60_000, "2026-03-01", 28, 2000),
        ("today.csv", 2000, "2026-03-29", 1, 2020),
    ]:
        user = random.integers(users, size=count)
        genre = np.where(random.random(count) < 0.85, user % 3, random.integers(3, size=count))
        item, hour = (100 * random.random(count) ** 2).astype(int), random.normal(peaks[genre], 2) % 24
        time = np.datetime64(first) + (86400 * random.integers(days, size=count) + 3600 * hour).astype("m8[s]")
        lines = [f"{t},u{u},{genres[g]}-{i}" for t, u, g, i in sorted(zip(time, user, genre, item, strict=True))]
        Path(path).write_text("\n".join(["time,user,item", *lines]))


def write(name):
    return {each.__name__: each for each in (fluorescence, spikes, climate, events)}[name](np.random.default_rng(0))


if __name__ == "__main__":
    write(sys.argv[1])
