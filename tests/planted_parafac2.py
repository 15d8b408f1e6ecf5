"""Chromatograms whose peaks shift from sample to sample, and the textbook's PARAFAC2."""

import numpy as np


def chromatograms(shape=(10, 40, 15), rank=3, noise=0.05, ragged=True, seed=0):
    """The array (sample, time, mass), its values without noise, and its amounts and spectra."""
    random, (count, length, width) = np.random.default_rng(seed), shape
    amounts, spectra = random.uniform(0.2, 1.2, (count, rank)), random.random((width, rank)) ** 3
    centres = length * (np.linspace(0.25, 0.45, rank) + random.uniform(-0.08, 0.08, (count, 1, 1)))
    profiles = np.exp(-0.5 * ((np.arange(length)[:, None] - centres) / (0.045 * length)) ** 2)
    clean = np.einsum("kr,kjr,ir->kji", amounts, profiles, spectra)
    x = clean + noise * clean.std() * random.standard_normal(shape)
    for at in range(1, count) if ragged else ():
        x[at, length - random.integers(length // 4) :] = np.nan
    return x, clean, amounts, spectra


def values_of(model):
    """For a model with the modes (across, varying, shared)."""
    return np.einsum("r,kr,kjr,ir->kji", model.weights, *model.factors)


def fit_of(x, modelled):
    return 1 - np.sqrt(np.nansum((x - modelled) ** 2) / np.nansum(x**2))


def textbook_fit(x, model, sweeps=30):
    """The fit after more sweeps of Kiers, ten Berge and Bro's method on the whole data, with holes imputed."""
    amounts, profiles, shared = model.factors[0] * model.weights, np.nan_to_num(model.factors[1]), model.factors[2]
    mixing, modelled = np.linalg.cholesky(profiles[0].T @ profiles[0]).T, np.nan_to_num(values_of(model))
    for _ in range(sweeps):
        filled = np.where(np.isnan(x), modelled, x)
        left, _, right = np.linalg.svd(filled @ shared * amounts[:, None] @ mixing.T, full_matrices=False)
        core, factors = (left @ right).mT @ filled, [amounts, mixing, shared]
        for mode, rule in enumerate(["kpi,pr,ir->rk", "kpi,kr,ir->rp", "kpi,kr,pr->ri"]):
            one, other = factors[:mode] + factors[mode + 1 :]
            factors[mode] = np.linalg.solve((one.T @ one) * (other.T @ other), np.einsum(rule, core, one, other)).T
        amounts, mixing, shared = factors
        modelled = left @ right @ mixing * amounts[:, None] @ shared.T
    return fit_of(x, modelled)


def assert_coupled(model, tolerance=1e-8):
    profiles = np.nan_to_num(model.factors[1][~np.isnan(model.factors[0][:, 0])])
    products = profiles.mT @ profiles
    assert np.abs(products - products[0]).max() < tolerance


def congruence(found, planted):
    """That of the planted component that is recovered worst."""
    found, planted = (each / np.linalg.norm(each, axis=0) for each in (found, planted))
    return np.abs(found.T @ planted).max(0).min()
