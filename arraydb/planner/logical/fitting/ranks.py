"""The node for CP_RANKS, which fits one CP model for each of several ranks."""

from collections.abc import Sequence

from ....models.cp.ranks import COLUMNS
from ..plans import node
from .fits import FitModel
from .loadings import table_with
from .models import RanksPlan


@node
class RankSweep(RanksPlan):
    """The fits have the same source, and differ only in rank."""

    fits: Sequence[FitModel]

    def __post_init__(self) -> None:
        source, outline = self.fits[0].source, table_with(COLUMNS)
        self.derive(name=f"CP_RANKS({source.name})", inputs=[source], columns=tuple(COLUMNS), outline=outline)
