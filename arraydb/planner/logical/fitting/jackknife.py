"""The node for JACKKNIFE: a model's loadings, with their uncertainty."""

from collections.abc import Sequence

from arraydb_operators.arrays.chunked import Modes
from arraydb_storage.schema.values import Values

from ....models.loadings import loadings_columns
from ..plans import node
from .fits import FitModel
from .loadings import table_with
from .models import ModelPlan, TableOfFits


@node
class Jackknife(TableOfFits):
    """Mode n of the array is the model's mode `modes[n]`, at its positions `rows[n]`."""

    refit: FitModel
    """A fit of the whole array that starts from the model. It says how to read the array, and what to minimise."""
    model: ModelPlan
    modes: Modes
    rows: Sequence[Values]
    samples: int
    groups: Values
    """For each sample, the number of the refit that leaves it out."""
    level: float

    picture = "intervals"

    def __post_init__(self) -> None:
        types = loadings_columns(self.model.outline) | dict.fromkeys(("se", "low", "high"), "float64")
        name, inputs = f"JACKKNIFE({self.model.name}, {self.refit.source.name})", self.refit.inputs
        self.derive(name=name, inputs=inputs, columns=tuple(types), outline=table_with(types))
