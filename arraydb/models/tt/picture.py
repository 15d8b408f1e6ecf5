"""The picture of a tensor train: the leading patterns along each mode, and each bond's singular values."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.tt.cores import as_columns, left_orthogonal, right_orthogonal
from arraydb_storage import Dimension
from arraydb_storage.schema.values import Values

from ..family import ModelValue
from ..plots.axis import shortened
from ..plots.marks import draw_series

_SHOWN_PATTERNS = 3


def panels(model: ModelValue) -> Iterator[Callable[[Any], None]]:
    cores = right_orthogonal(model.numbers.astype(float).cores)
    for mode, dimension in enumerate(model.dimensions):
        # With all other cores orthonormal, this one has the singular vectors of the whole model's unfolding.
        unfolding = as_columns(cores[mode].swapaxes(1, 2))
        yield partial(_patterns, dimension, unfolding)
        cores[mode : mode + 2] = left_orthogonal(cores[mode : mode + 2])
    yield partial(_spectra, model)


def _patterns(dimension: Dimension, unfolding: Values, panel: Any) -> None:
    _, values, vectors = np.linalg.svd(unfolding, full_matrices=False)
    shown, shares = vectors[:_SHOWN_PATTERNS], values**2 / (values @ values or 1)
    signs = np.sign(shown[np.arange(len(shown)), abs(shown).argmax(1)])
    draw_series(dimension, shown.T * signs, panel)
    texts = [f"{share:.1%}" if share >= 0.001 else f"{100 * share:.1g}%" for share in shares[: len(shown)]]
    panel.legend(panel.lines[: len(shown)], texts, fontsize="x-small", ncols=len(shown), frameon=False)
    panel.margins(y=0.2)
    panel.set_title("leading patterns, with their shares", fontsize="medium")


def _spectra(model: ModelValue, panel: Any) -> None:
    names = [shortened(each.name, 10) for each in model.dimensions]
    spectra = model.numbers.astype(float).singular_values()
    for bond, values in enumerate(spectra):
        panel.plot(values, marker="o", markersize=3, label=f"{names[bond]} | {names[bond + 1]}")
    panel.set(xlabel="position in the bond", yscale="log" if spectra[0].any() else "linear")
    panel.set_title("singular values of each bond", fontsize="medium")
    panel.locator_params("x", integer=True, min_n_ticks=1)
    for text in panel.legend(fontsize="x-small", frameon=False, ncols=1 + len(spectra) // 9).get_texts():
        text.set_parse_math(False)
