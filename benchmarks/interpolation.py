"""INTERP against xarray's `interp` and `interpolate_na`, from an array in memory to an array in memory."""

import logging

import numpy as np
import xarray

import arraydb

from .measure import chosen, mean_ratio, seconds, shape_text, table

CASES = [
    ("a finer grid", (120, 90, 180), {"y": 180, "x": 360}, "linear"),
    ("a coarser grid", (60, 720, 1440), {"y": 180, "x": 360}, "linear"),
    ("the nearest cell", (120, 90, 180), {"y": 180, "x": 360}, "nearest"),
    ("more times", (240, 145, 192), {"t": 700}, "linear"),
    ("other wavelengths", (300, 60, 550), {"x": 400}, "linear"),
    ("a small array", (27, 24, 116), {"x": 200}, "linear"),
    ("holes along the last mode", (300, 60, 550), {"x": None}, "linear"),
    ("holes along the first mode", (240, 145, 192), {"t": None}, "linear"),
]


def compare(name, shape, lengths, method, random):
    labels = {dim: np.linspace(0, 1, side) for dim, side in zip("tyx", shape, strict=True)}
    x, at = xarray.DataArray(random.random(shape), labels, list(labels)), None
    if None in lengths.values():
        x = x.where(random.random(shape) > 0.1)
    else:
        at = {dim: np.linspace(0.001, 0.999, length) for dim, length in lengths.items()}

    def theirs():
        return (x.interp(at, method, assume_sorted=True) if at else x.interpolate_na(*lengths, method)).values

    def ours():
        return arraydb.interp(x, list(lengths), at and list(at.values()), method=method).to_numpy()

    np.testing.assert_allclose(ours(), theirs(), atol=1e-12)
    return seconds(ours), seconds(theirs, 3)


def main():
    logging.disable(logging.WARNING)
    row, ratios = table("Interpolation", "Onto", "Array", "arraydb (ms)", "xarray (ms)", "Ratio"), []
    for case in filter(lambda case: chosen(case[0]), CASES):
        ours, theirs = compare(*case, np.random.default_rng(0))
        ratios.append(theirs / ours)
        row(case[0], shape_text(case[1]), 1e3 * ours, 1e3 * theirs, ratios[-1])
    print(f"\nMean ratio: {mean_ratio(ratios):.2f}")
