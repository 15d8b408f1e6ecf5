"""The node for MATCH and SPLIT_HALF: a table that pairs the components of two models."""

from collections.abc import Sequence

from ....models.cp.match import ComparedMode, match_columns
from ..plans import TablePlan, node
from .loadings import table_with
from .models import ModelPlan


@node
class MatchComponents(TablePlan):
    name: str
    first: ModelPlan
    second: ModelPlan
    compared: Sequence[ComparedMode]

    def __post_init__(self) -> None:
        types = match_columns(self.compared)
        self.derive(inputs=[self.first, self.second], columns=tuple(types), outline=table_with(types))
