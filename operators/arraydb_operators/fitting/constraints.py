"""What a fit may not do."""

from dataclasses import dataclass

from ..arrays.chunked import Modes


@dataclass(frozen=True)
class Constraints:
    nonnegative: Modes = ()
    fixed: Modes = ()
    """These factors stay as in the start."""

    def __bool__(self) -> bool:
        return bool(self.nonnegative or self.fixed)


FREE = Constraints()
