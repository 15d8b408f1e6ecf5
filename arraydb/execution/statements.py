"""Running statements: each is bound to a logical plan, whose physical plan is then run or explained."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from arraydb_operators.runtime.run import Run
from arraydb_storage import Labels, LimitError, NotFoundError, QueryError, Schema, Store

from .. import formats
from ..formats.schema_json import MODEL_KEY
from ..labels.user_labels import GivenLabels
from ..language import syntax
from ..options import NoOptions, is_whole, read_options, shown
from ..planner.binder.description import describe
from ..planner.binder.names import Parameters
from ..planner.binder.operands import find_mode
from ..planner.binder.sources import path_of, read_model_file
from ..planner.binder.sql.formulas import Formulas
from ..planner.binder.sql.scope import Scope
from ..planner.binder.sql.units import units_of
from ..planner.binder.stages import StageNeededError, recording_stages
from ..planner.binder.statement_binder import Binder
from ..planner.binder.views import VIEW_SCHEMA, query_in, view_metadata, without_files
from ..planner.logical.fitting.models import ModelPlan
from ..planner.logical.plans import Plan, TablePlan
from ..planner.logical.scans import Scan, table_of
from ..planner.logical.writes import Write
from ..planner.physical.explain import draw_plan, draw_stage, draw_stats
from ..planner.physical.plans import PhysicalPlan, physical
from ..planner.physical.writes import WritePlan
from ..runtime.engine import Engine
from . import listings
from .outcome import EXPLANATION, Outcome
from .table_statements import TableStatements
from .writes import alter, tables
from .writes.afl import insert_into, store_into
from .writes.assignments import bind_update
from .writes.change import Change, array_of, commit
from .writes.create import ArrayOptions, arranged, stays_table, store_array, store_model
from .writes.imports import ImportOptions, import_into, read_as_declared
from .writes.insert import insert
from .writes.labels import set_labels
from .writes.on_conflict import resolving_conflicts
from .writes.stored_types import inserted_rows
from .writes.update import update


def is_write(statement: syntax.Statement) -> bool:
    """Whether the statement may change the database."""
    if isinstance(statement, syntax.Explain):
        return statement.analyze and is_write(statement.statement)
    return not isinstance(
        statement, syntax.Query | syntax.CopyTo | syntax.Set | syntax.Show | syntax.Describe | syntax.Vacuum
    )


class Executor:
    """Carries out one statement."""

    def __init__(self, store: Store, engine: Engine, parameters: Parameters) -> None:
        self._store, self._engine = store, engine
        self._binder, self._began = Binder(store, engine, parameters), perf_counter()
        self._explains = False

    @property
    def _tables(self) -> TableStatements:
        return TableStatements(self._store, self._binder, self._explains)

    def execute(self, statement: syntax.Statement) -> Outcome:
        try:
            with np.errstate(all="ignore"):  # Binding evaluates formulas too.
                return self._execute(statement)
        except MemoryError as error:  # What planning holds, such as labels, is outside the memory limit.
            raise LimitError("the machine ran out of memory while the statement was planned") from error

    def _execute(self, statement: syntax.Statement) -> Outcome:
        if isinstance(statement, syntax.Query):
            return Outcome(self._binder.noted_step(statement.source, statement.text))
        if isinstance(statement, syntax.Planned):
            plan = self._plan(statement)
            is_create = isinstance(statement, syntax.Create) and statement.kind == "model"
            makes_model = is_create or isinstance(statement, syntax.Refresh)
            made = self._binder.name(statement.name) if makes_model else None  # type: ignore[union-attr]
            return Outcome(table_of("the result", {}), self._perform(plan), made)
        if isinstance(statement, syntax.Explain):
            self._explains = True
            return self._analyze(statement.statement) if statement.analyze else self._explain(statement.statement)
        return self._table("the result", self._administer(statement) or {})

    def _explain(self, statement: syntax.Planned) -> Outcome:
        """Show the stages that would run first, and then as much of the plan as is known without running them."""
        with self._engine.run() as run, recording_stages() as stages:
            try:
                rest = draw_plan(self._plan(statement), run)
            except StageNeededError:
                rest = ["The rest is planned after that, since it depends on the result."]
            except QueryError as error:  # A function may refuse a value that is not known yet.
                if not any(stage.skipped for stage in stages):
                    raise
                rest = [f"The rest is planned after that. Without the result: {error}"]
            lines = [
                line
                for number, stage in enumerate(stages, 1)
                for line in draw_stage(number, stage.purpose, physical(stage.plan), run)
            ]
        return self._table(EXPLANATION, {"plan": lines + rest})

    def _analyze(self, statement: syntax.Planned) -> Outcome:
        plan = self._plan(statement)
        with self._engine.run() as run:
            lines = draw_plan(plan, run)
        stats = self._perform(plan)
        return self._table(EXPLANATION, {"plan": [*lines, "Measured", *draw_stats(stats)]}, stats)

    def _table(self, name: str, columns: Mapping[str, Any], stats: Mapping[str, Any] | None = None) -> Outcome:
        return Outcome(table_of(name, columns), stats or Run(self._engine.pool.reserve()).measured())

    def _perform(self, plan: PhysicalPlan[Any]) -> Mapping[str, Any]:
        with self._engine.run() as run:
            run.began = self._began  # Planning may have read a whole file.
            plan.exhaust(run)
            return run.measured()

    def _plan(self, statement: syntax.Planned) -> PhysicalPlan[Any]:
        binder = self._binder
        if plan := self._tables.plan(statement):
            return plan
        match statement:
            case syntax.Query(source):
                return physical(binder.step(source))
            case syntax.Create():
                return self._create(statement)
            case syntax.Refresh(name):
                from .writes.refresh import plan_refresh  # Deferred for start-up time.

                return plan_refresh(binder.name(name), binder)
            case syntax.CopyFrom():
                return self._import(statement)
            case syntax.CopyTo(source, path, given):
                step, destination = binder.step(source), path_of(binder.value(path))
                export = self._bind_export(step, destination, self._file_options(given))
                return WritePlan(Write("Write", repr(destination), [step]), export)
            case syntax.Insert():
                return self._change("Insert into", statement.name, partial(self._insert, statement))
            case syntax.Put(name, source, clears):
                if clears and not self._store.check_free(binder.name(name), "array", replace=True):
                    return self._create(syntax.Create("array", name, source, replace=True))
                action, put = ("Store", store_into) if clears else ("Insert into", insert_into)
                return self._change(action, name, lambda target: put(target, binder.relation(source), self._engine))
            case syntax.Update(name, assignments):
                return self._change("Update" if assignments else "Delete from", name, partial(self._update, statement))
        raise AssertionError(statement)

    def _change(self, action: str, given: syntax.Name, plan: Callable[[Scan], Change]) -> WritePlan:
        """Bind after taking the write lock, so that the change sees the latest version. EXPLAIN binds without it."""
        name = self._binder.name(given)

        def bind(target: Scan) -> Change:
            self._binder.steps[name, None] = target
            return plan(target)

        inputs = bind(array_of(self._store.snapshot(name))).inputs if self._explains else ()
        return WritePlan(Write(action, name, inputs), partial(commit, self._store, name, bind))

    def _insert(self, statement: syntax.Insert, target: Scan) -> Change:
        source, names = inserted_rows(self._binder, statement, target), [each.text for each in statement.columns]
        cells = insert(target, source, names, self._engine)
        if statement.on_conflict:
            cells = resolving_conflicts(target, cells, statement.on_conflict, self._binder)
        return cells.change(target)

    def _update(self, statement: syntax.Update, target: Scan) -> Change:
        return update(target, *bind_update(self._binder, statement, target))

    def _create(self, statement: syntax.Create) -> WritePlan:
        store, kind, replace = self._store, statement.kind, statement.replace
        name = self._binder.name(statement.name)
        if statement.if_not_exists and store.check_free(name, kind, replace=True):
            return WritePlan(Write("Keep", f"the {kind} {name}, which exists"), lambda run: None)
        store.check_free(name, kind, replace=replace)
        given = self._binder.options(statement.options)
        if isinstance(statement.source, syntax.SchemaLiteral):
            return self._array_write(
                name, read_options(ArrayOptions, given).schema(self._binder.value(statement.source)), replace
            )
        if kind == "array":
            options = read_options(ArrayOptions, given)
            return self._array_write(
                name, arranged(self._binder.relation(statement.source), options, self._engine), replace
            )
        read_options(NoOptions, given)
        if not isinstance(source := self._binder.noted_step(statement.source, statement.text), ModelPlan):
            raise QueryError(f"CREATE MODEL needs CP, TUCKER or a model, but {source.name} is an array")
        return self._model_write(name, source, replace)

    def _array_write(self, name: str, source: Plan | Schema, replace: bool) -> WritePlan:
        schema, inputs = (source, []) if isinstance(source, Schema) else (source.schema, [source])
        perform = partial(store_array, self._store, name, source, replace)
        return WritePlan(Write("Store", f"{name} {schema}", inputs), perform)

    def _import(self, statement: syntax.CopyFrom) -> WritePlan:
        binder, own = self._binder, {each.name for each in fields(ImportOptions)}
        name, given, path = (
            binder.name(statement.name),
            self._file_options(statement.options),
            path_of(binder.value(statement.path)),
        )
        read_options(formats.ReadOptions, {key: value for key, value in given.items() if key not in own}, also=own)
        options = read_options(ImportOptions, {key: given.pop(key) for key in own & given.keys()})
        if options.append and options.replace:
            raise QueryError("append and replace contradict each other")
        if self._tables.is_table(statement.name):
            if options.arranges_cells:
                raise QueryError(f"{name} is a table, so it takes none of dims, chunks, default and aggregate")
            target = tables.table_in(self._store.snapshot(name))
            types = dict(zip(target.columns, target.outline.types, strict=True))
            rows = read_as_declared(path, given, types, options, self._engine)
            into = partial(tables.import_rows, source=rows, append=options.append, replace=options.replace)
            return self._tables.change("Copy into", statement.name, into)
        existing = self._store.latest(name)
        # Options that pick or arrange arrays say that the file is wanted as an array.
        may_be_model = (not existing or existing.kind == "model") and not options.arranges_cells
        is_whole_file = may_be_model and given.keys() <= {"format"}
        if is_whole_file and (model := read_model_file(path, given.get("format"), self._engine)):
            return self._model_import(name, model, options)
        exists = not may_be_model and self._store.check_free(name, "array", replace=True)
        schema = array_of(self._store.snapshot(name)).schema if exists else None
        types = {each.name: each.type for each in schema.attributes} if schema else {}
        source = read_as_declared(
            path, given, types, options, self._engine, options.dims or (schema.dims if schema else ())
        )
        if exists:
            return self._change(
                "Copy into",
                statement.name,
                lambda target: import_into(target, source, options, given.get("along"), self._engine),
            )
        if may_be_model and isinstance(source, TablePlan) and MODEL_KEY in source.columns:
            from .writes.model_imports import model_in_rows  # Deferred for start-up time.

            return self._model_import(name, model_in_rows(source, path, self._engine), options)
        if existing:
            raise QueryError(f"'{name}' is a model, but {path!r} holds none; choose another name")
        if stays_table(source, options):
            return self._tables.storing(name, tables.table_from(source), False)
        return self._array_write(name, arranged(source, options, self._engine), False)

    def _model_import(self, name: str, model: ModelPlan, options: ImportOptions) -> WritePlan:
        if options.append:
            raise QueryError("the file holds a model, which cannot be appended; leave out append")
        self._store.check_free(name, "model", replace=options.replace)
        return self._model_write(name, model, options.replace)

    def _model_write(self, name: str, source: ModelPlan, replace: bool) -> WritePlan:
        perform = partial(store_model, self._store, name, source, replace, self._engine.settings)
        return WritePlan(Write("Store", f"the model {name}", [source]), perform)

    def _bind_export(self, step: Any, path: str, options: Mapping[str, Any]) -> Callable[[Run], None]:
        from .exports import bind_export  # Deferred for start-up time.

        bind = self._engine.files.export if self._engine.files else bind_export
        return bind(step, path, options)

    def _file_options(self, options: syntax.Options) -> dict[str, Any]:
        """A bare word is text, as in `format csv`."""
        words = {name: word for name, value in options.items() if (word := _bare_word(value))}
        return self._binder.options({name: value for name, value in options.items() if name not in words}) | words

    def _administer(self, statement: syntax.Statement) -> Mapping[str, Any] | None:
        store, binder = self._store, self._binder
        if plan := self._tables.plan(statement):
            self._perform(plan)
            return None
        match statement:
            case syntax.Drop(kind, target, if_exists):
                name = binder.name(target)
                existing = store.latest(name)
                # Pandas and drivers say TABLE for an array too.
                if existing and kind and existing.kind != kind and (kind, existing.kind) != ("table", "array"):
                    raise NotFoundError(f"there is no {kind} '{name}'; use DROP {existing.kind.upper()}")
                if existing or not if_exists:
                    store.drop(name)
            case syntax.CreateView():
                self._create_view(statement)
            case syntax.Set(name, value):
                self._engine.set(name, _bare_word(value) or binder.value(value))
            case syntax.Vacuum(target, keep):
                store.vacuum(binder.name(target) if target else None, self._whole(keep, "KEEP") if keep else None)
            case syntax.Restore(target, version):
                store.restore(binder.name(target), self._whole(version, "VERSION"))
            case syntax.Rename(target, to, None):
                name = binder.name(target)
                store.rename(name, to.text if binder.name(to) == name else binder.name(to))
            case syntax.Rename(target, to, syntax.Name() as column):
                self._perform(
                    self._change("Rename in", target, lambda scan: alter.rename_column(scan, column.text, to.text))
                )
            case syntax.SetLabels():
                self._perform(self._change("Label", statement.name, partial(self._set_labels, statement)))
            case syntax.SetMetadata(target, entries):
                values = {key: binder.value(value) for key, value in entries.items()}
                self._perform(self._change("Describe", target, lambda scan: alter.set_metadata(scan, values)))
            case syntax.Describe(source):
                return describe(binder.step(source), self._engine)
            case syntax.Show(subject, target):
                return listings.show(subject, binder.name(target) if target else None, store, self._engine)
        return None

    def _create_view(self, statement: syntax.CreateView) -> None:
        name, store = self._binder.name(statement.name), self._store
        if (
            store.check_free(name, "view", replace=statement.replace or statement.if_not_exists)
            and statement.if_not_exists
        ):
            return
        binder, secrets_read = Binder(store, self._engine, (), views=(name,)), self._engine.secrets_read
        # Others would read a client's file with their own rights.
        with without_files(self._engine) if self._engine.files else nullcontext():
            binder.relation(query_in(statement.text, name))
        if self._engine.secrets_read != secrets_read:
            raise QueryError("a view cannot keep a URL with a password or a query string; import the file instead")
        with store.create(
            name, VIEW_SCHEMA, kind="view", metadata=view_metadata(statement.text), replace=statement.replace
        ):
            pass

    def _whole(self, expression: syntax.Expression, word: str) -> int:
        if not is_whole(value := self._binder.value(expression)) or value < 1:
            raise QueryError(f"{word} needs a whole number of at least 1, not {shown(value)}")
        return int(value)

    def _set_labels(self, statement: syntax.SetLabels, target: Scan) -> Change:
        mode, name = find_mode(target, statement.dimension.text), statement.labels.text if statement.labels else ""
        return set_labels(target, mode, name, self._labels(statement, target, mode))

    def _labels(self, statement: syntax.SetLabels, target: Scan, mode: int) -> GivenLabels | None:
        """Bind the new labels, which come from a table, a list, a query, or a formula of the dimension."""
        from ..planner.binder.new_labels import labels_from_relation, labels_from_value  # For start-up time.

        if (node := statement.values) is None:
            return None
        if statement.keyed or isinstance(node, syntax.Select | syntax.Values | syntax.QueryText):
            source, dimension = self._binder.relation(node), target.schema.dims[mode]
            return labels_from_relation(source, self._engine, dimension, is_table=statement.keyed)
        if isinstance(node, syntax.List | syntax.Parameter):
            return labels_from_value(self._binder.value(node), self._engine)
        formula = Formulas(self._binder, Scope.of(target, target.name), "labels").bind(node)
        if formula.only_mode != mode:
            raise QueryError(f"labels come from a list, a query, or a formula of '{target.schema.dims[mode]}' alone")
        return GivenLabels((Labels.of("", formula.type, formula.along(target.shape[mode]), units_of(formula, ())),))


def _bare_word(node: syntax.Expression) -> str | None:
    return node.name.text if isinstance(node, syntax.Reference) and node == syntax.Reference(node.name) else None
