"""The node for CP_RANKS, which fits one CP model for each of several ranks."""

from collections.abc import Sequence

from ....models.cp.ranks import COLUMNS
from ..plans import node
from .fits import FitModel
from .loadings import table_with
from .models import TableOfFits


@node
class RankSweep(TableOfFits):
    """The fits have the same source, and differ only in rank."""

    fits: Sequence[FitModel]
    folds: int | None
    fibres: int | None
    """The mode along which whole fibres are held out. Without one, single cells are."""

    picture, defines_models = "ranks", True

    def __post_init__(self) -> None:
        source, outline = self.fits[0].source, table_with(COLUMNS)
        self.derive(name=f"CP_RANKS({source.name})", inputs=[source], columns=tuple(COLUMNS), outline=outline)
