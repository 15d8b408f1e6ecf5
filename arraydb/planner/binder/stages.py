"""Stages: queries that must run before a statement can be planned, because a value or a shape depends on their result.

The binder reads data only through this file. Normally a stage runs as soon as the binder meets it. Under plain EXPLAIN
it is only recorded. The binder then goes on with a `Pending` formula in place of a value, or stops if it needs a shape.
A stage that reads only rows from outside the database, such as VALUES or a CSV file, runs even then: it reads no chunk.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from arraydb_operators.expressions.nodes import Along, Expression, Mask
from arraydb_operators.relational.tables.table import collect
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Vector

from ...runtime.engine import Engine
from ..logical.plans import Relation, RowOperation, Step, TablePlan
from ..physical.plans import opened


@dataclass(frozen=True)
class QueryStage:
    purpose: str
    """What the stage finds, such as "the value of a subquery"."""
    plan: Relation
    skipped: bool


class StageNeededError(Exception):
    """Under plain EXPLAIN: nothing more can be planned until the recorded stages have run."""


_recorded: ContextVar[list[QueryStage] | None] = ContextVar("recorded stages", default=None)


@contextmanager
def recording_stages() -> Iterator[list[QueryStage]]:
    """Within this block, stages are added to the list that it gives, and are not run."""
    stages: list[QueryStage] = []
    token = _recorded.set(stages)
    try:
        yield stages
    finally:
        _recorded.reset(token)


@contextmanager
def open_stage(purpose: str, plan: Relation, engine: Engine) -> Iterator[tuple[Any, Run]]:
    """Give the cells or the table of a stage on which a shape depends. Under plain EXPLAIN, planning stops here."""
    if _record(purpose, plan):
        raise StageNeededError
    with engine.run() as run, opened(plan, run) as result:
        yield result, run


def stage_rows(purpose: str, plan: TablePlan, engine: Engine) -> Block | None:
    """Return all the rows of a stage, or `None` under plain EXPLAIN."""
    if _record(purpose, plan):
        return None
    with engine.run() as run, opened(plan, run) as table:
        return collect(table, run)


def _record(purpose: str, plan: Relation) -> bool:
    """Under plain EXPLAIN, record a stage. Return whether it must be skipped."""
    if (stages := _recorded.get()) is None:
        return False
    leaves = _sources_of_rows(plan)
    skipped = not all(isinstance(each, TablePlan) and not each.inputs for each in leaves)
    if skipped or not all(isinstance(each, TablePlan) and each.in_memory for each in leaves):
        stages.append(QueryStage(purpose, plan, skipped))
    return skipped


def _sources_of_rows(plan: Step) -> list[Step]:
    """Return the nodes below all the operations on rows."""
    if not isinstance(plan, RowOperation):
        return [plan]
    return [source for each in plan.inputs for source in _sources_of_rows(each)]


@dataclass(frozen=True)
class Pending(Expression):
    """Under plain EXPLAIN, a value that a recorded stage would give."""

    stage: Step

    def evaluate(self, block: Block, active: Mask) -> Vector:
        raise StageNeededError


def stop_if_shape_is_pending(formula: Expression) -> None:
    """A formula of dimensions and a stage's value, such as `i < (SELECT ...)`, may decide the shape of a result."""
    if _recorded.get() and not formula.columns and {Along, Pending} <= set(map(type, formula.walk())):
        raise StageNeededError
