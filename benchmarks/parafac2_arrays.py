"""Planted PARAFAC2 arrays, with the modes (across, varying, shared)."""

import numpy as np


def rotated(shape, rank, seed, **options):
    """Each slice's profiles are a random rotation of the same correlated ones."""
    random = np.random.default_rng([seed, *shape])
    mixing = np.linalg.cholesky(0.6 * np.eye(rank) + 0.4)

    def profiles(length):
        return np.linalg.qr(random.standard_normal((length, rank))).Q @ mixing.T

    return _planted(shape, profiles, random.standard_normal((shape[2], rank)) + 0.5, random, **options)


def peaks(shape, rank, seed, **options):
    """Overlapping peaks that shift together from slice to slice, with non-negative spectra, as in chromatography."""
    random = np.random.default_rng([seed, *shape])
    centres = shape[1] * (np.linspace(0.22, 0.48, rank) + random.uniform(-0.01, 0.01, rank))
    widths = shape[1] * random.uniform(0.025, 0.045, rank)

    def profiles(length):
        times = np.arange(length)[:, None] + shape[1] * random.uniform(-0.08, 0.08)
        return np.exp(-0.5 * ((times - centres) / widths) ** 2)

    return _planted(shape, profiles, random.random((shape[2], rank)) ** 3, random, **options)


def _planted(shape, profiles, shared, random, noise=0.1, ragged=False, missing=0.0):
    """`noise` is relative to the signal's norm. Ragged slices have from 70% to all of the rows."""
    x = np.full(shape, np.nan)
    for each in x:
        length = random.integers(0.7 * shape[1], shape[1] + 1) if ragged else shape[1]
        each[:length] = profiles(length) * random.uniform(0.2, 1.2, shared.shape[1]) @ shared.T
    deviation = noise * np.sqrt(np.mean([np.nanmean(each**2) for each in x]))
    for each in x:
        each += deviation * random.standard_normal(each.shape)
        if missing:
            each[random.random(each.shape) < missing] = np.nan
    return x
