"""The outcome of a statement, from which the connection makes the result that the user sees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..planner.logical.plans import Step, TablePlan

EXPLANATION = "the explanation"
"""The name of the table that EXPLAIN gives."""


@dataclass(frozen=True)
class Outcome:
    step: Step
    """An array, a table or a model, not yet computed."""
    stats: Mapping[str, Any] | None = None
    """The measurements of a statement whose work is already done."""
    made_model: str | None = None
    rows: TablePlan | None = None
    """A small array's rows, if a server has sent them ahead."""
    last: bool = False
    """Whether no statement follows in the script."""
