"""Sending a small result's rows along with its statement's answer, which saves a round trip."""

from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic

from arraydb_operators.relational.tables.table import MemoryTable, collect
from arraydb_storage import Error
from arraydb_storage.cancel import stop_signal

from ...execution.outcome import Outcome
from ...planner.binder.sql.scope import as_table
from ...planner.logical.fitting.models import ModelPlan
from ...planner.logical.plans import Plan, Step
from ...planner.logical.scans import GivenTable
from ...planner.physical.plans import physical
from ...runtime.engine import Engine

_CELLS, _SECONDS = 256, 0.002


@dataclass(frozen=True)
class _Deadline:
    due: float

    def is_set(self) -> bool:
        return monotonic() > self.due


def with_rows(outcome: Outcome, engine: Engine) -> Outcome:
    """Add the rows of a small array to its outcome. If that is slow or fails, they are left to be read later."""
    if not isinstance(plan := outcome.step, Plan) or plan.schema.cells > _CELLS or not _is_stored_data(plan):
        return outcome
    with suppress(Error), engine.run() as run:
        token, rows = stop_signal.set(_Deadline(monotonic() + _SECONDS)), as_table(plan)
        try:
            with physical(rows).open(run) as table:
                known = GivenTable(plan.name, rows.columns, MemoryTable(table.types, collect(table, run)))
        finally:
            stop_signal.reset(token)
        return replace(outcome, rows=known, stats=run.measured())
    return outcome


def _is_stored_data(step: Step) -> bool:
    """Whether the plan needs no file, client or model fit. Those could not be stopped at the deadline."""
    return not (step.origin or step.lent or isinstance(step, ModelPlan)) and all(map(_is_stored_data, step.inputs))
