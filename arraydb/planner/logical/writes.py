"""The root node of a statement that changes the database or writes a file."""

from collections.abc import Sequence

from .plans import Step, node


@node
class Write(Step):
    action: str
    """Such as "Store" or "Insert into"."""
    target: str
    inputs: Sequence[Step] = ()

    def __post_init__(self) -> None:
        self.derive(name=f"{self.action} {self.target}")
