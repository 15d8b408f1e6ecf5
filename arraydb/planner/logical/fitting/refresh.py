"""The node of REFRESH MODEL."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..plans import node
from .fits import FitModel, StartingFactors
from .models import ModelPlan


@node
class RefreshedModel(ModelPlan):
    fit: FitModel
    fresh: FitModel | None
    """If `fit` starts from the earlier model: the same fit without that start."""
    earlier: StartingFactors
    record: Mapping[str, Any]
    """Entries that replace those in the record of the fit."""

    def __post_init__(self) -> None:
        self.derive(name=self.fit.name, inputs=[self.fit], outline=self.fit.outline)

    def defining_values(self) -> Sequence[Any]:
        return [self.fit, self.earlier]
