"""The node for MATCH and SPLIT_HALF: a table that pairs the components of two models."""

from collections.abc import Sequence

from ....models.cp.match import ComparedMode, match_columns
from ..plans import node
from .loadings import table_with
from .models import ModelPlan, TableOfFits


@node
class MatchComponents(TableOfFits):
    name: str
    pairs: Sequence[tuple[ModelPlan, ModelPlan]]
    compared: Sequence[ComparedMode]
    has_splits: bool = False
    """Whether a last column numbers the pairs."""

    picture = "overlay"

    def __post_init__(self) -> None:
        types = match_columns(self.compared) | ({"split": "int64"} if self.has_splits else {})
        inputs = [each for pair in self.pairs for each in pair]
        self.derive(inputs=inputs, columns=tuple(types), outline=table_with(types))
