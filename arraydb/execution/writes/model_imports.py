"""COPY ... FROM a file of rows that holds a model."""

from arraydb_operators.relational.tables.table import joined

from ...formats.files.source import failures
from ...models.files.long_form import COLUMNS_READ, from_long_form
from ...planner.binder.stages import open_stage
from ...planner.logical.fitting.models import GivenModel
from ...planner.logical.plans import TablePlan
from ...runtime.engine import Engine


def model_in_rows(source: TablePlan, path: str, engine: Engine) -> GivenModel:
    with open_stage("the model in the file", source, engine) as (table, run), failures("read", path):
        wanted = [list(source.columns).index(name) for name in COLUMNS_READ]
        rows = joined(list(table.batches(wanted, run)), table.types, wanted)
        return GivenModel(from_long_form([rows.vectors[each] for each in wanted], engine.settings.memory_limit))
