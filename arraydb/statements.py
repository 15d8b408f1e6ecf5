"""Carrying out statements. Each is bound first, so EXPLAIN shows the very plan that would run."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from arraydb_operators.run import Run
from arraydb_storage import NotFoundError, QueryError, Schema, Store, Version
from arraydb_storage.memory import format_size

from . import formats
from .engine import Engine
from .language import syntax
from .model import Model
from .options import NoOptions, read_options, shown
from .planner.binder import Binder
from .planner.explain import draw_plan, draw_stats
from .planner.models import ModelPlan, StoredModel
from .planner.names import Parameters, stored_name, stored_step
from .planner.operands import as_array, as_step
from .planner.plans import Plan, Step, shape_text
from .result import ArrayResult, Result, Table
from .writes import ArrayOptions, ImportOptions, import_schema, store_array, store_model

Columns = dict[str, Any]


class Write(Step):
    """The root of a plan that changes the database or a file."""

    def __init__(self, name: str, inputs: list[Step], perform: Callable[[Run], None]) -> None:
        self.name, self.inputs, self.perform = name, inputs, perform

    def explain(self) -> list[str]:
        return [self.name]


class Executor:
    """Carries out one statement."""

    def __init__(self, store: Store, engine: Engine, parameters: Parameters) -> None:
        self._store, self._engine = store, engine
        self._binder = Binder(store, engine.settings, parameters, engine.draw_seed)

    def execute(self, statement: syntax.Statement) -> Result:
        match statement:
            case syntax.Query() | syntax.Create() | syntax.CopyFrom() | syntax.CopyTo():
                return self._perform(self._plan(statement))
            case syntax.Explain(inner, analyze):
                step = self._plan(inner)
                stats = self._perform(step).stats if analyze else {}
                lines = [*draw_plan(step), *(["Measured", *draw_stats(stats)] if analyze else [])]
                return Table({"plan": lines}, stats or self._idle_stats())
        columns = self._administer(statement)
        return Table(columns, self._idle_stats())

    def _name(self, name: syntax.Name) -> str:
        return stored_name(self._store, name.text, name.quoted)

    def _idle_stats(self) -> dict[str, Any]:
        return Run(self._engine.pool.reserve()).measured()

    def _perform(self, step: Step) -> Result:
        if isinstance(step, Plan):
            return ArrayResult(self._engine, step)
        if isinstance(step, ModelPlan):
            model = Model(self._engine, step)
            return Table(model.loadings(), self._idle_stats() if isinstance(step, StoredModel) else model.stats)
        assert isinstance(step, Write)
        with self._engine.run() as run:
            step.perform(run)
            return Table({}, run.measured())

    def _plan(self, statement: syntax.Query | syntax.Create | syntax.CopyFrom | syntax.CopyTo) -> Step:
        binder, store = self._binder, self._store
        match statement:
            case syntax.Query(source):
                return self._source(source)
            case syntax.Create():
                return self._create(statement)
            case syntax.CopyFrom(target, path, given):
                name, options = self._name(target), read_options(ImportOptions, binder.options(given))
                file, existing = as_array(self._path(path)), store.latest(name)
                schema = import_schema(existing, file, options)
                return self._array_write(name, file, schema, existing is not None)
            case syntax.CopyTo(source, path, given):
                read_options(NoOptions, binder.options(given))
                plan, destination = binder.array(source), self._path(path)

                def export(run: Run) -> None:
                    with plan.open(run) as array:
                        formats.write(array, destination, run)

                return Write(f"Write {destination!r}", [plan], export)

    def _source(self, expression: syntax.Expression) -> Plan | ModelPlan:
        value = as_step(self._binder.value(expression))
        return value if isinstance(value, ModelPlan) else as_array(value)

    def _path(self, expression: syntax.Expression) -> str:
        path = self._binder.value(expression)
        if not (isinstance(path, str) or hasattr(path, "__fspath__")):
            raise QueryError(f"COPY needs a path in single quotes, not {shown(path)}")
        return str(path)

    def _create(self, statement: syntax.Create) -> Write:
        store, kind, replace = self._store, statement.kind, statement.replace
        name = self._name(statement.name)
        if statement.if_not_exists and store.check_free(name, kind, replace=True):
            return Write(f"Keep the {kind} {name}, which exists", [], lambda run: None)
        store.check_free(name, kind, replace=replace)
        given = self._binder.options(statement.options)
        if isinstance(statement.source, syntax.SchemaLiteral):
            schema = read_options(ArrayOptions, given).schema(self._binder.value(statement.source))
            return self._array_write(name, None, schema, replace)
        source = self._source(statement.source)
        if kind == "array":
            plan = as_array(source)
            return self._array_write(name, plan, read_options(ArrayOptions, given).schema(plan.declared), replace)
        read_options(NoOptions, given)
        if not isinstance(source, ModelPlan):
            raise QueryError(f"CREATE MODEL needs CP, TUCKER or a model, but {source.name} is an array")
        perform = partial(store_model, store, name, source, replace, self._engine.settings)
        return Write(f"Store the model {name}", [source], perform)

    def _array_write(self, name: str, source: Plan | None, schema: Schema, replace: bool) -> Write:
        return Write(
            f"Store {name} {schema}",
            [source] if source else [],
            lambda run: store_array(self._store, name, source, schema, replace, run),
        )

    def _administer(self, statement: syntax.Statement) -> Columns:
        store = self._store
        match statement:
            case syntax.Drop(kind, target, if_exists):
                name = self._name(target)
                existing = store.latest(name)
                if existing and existing.kind != kind:
                    raise NotFoundError(f"there is no {kind} '{name}'; use DROP {existing.kind.upper()}")
                if existing or not if_exists:
                    store.drop(name)
            case syntax.Set(name, value):
                bare = isinstance(value, syntax.Reference) and value == syntax.Reference(value.name)
                self._engine.set(name, value.name.text if bare else self._binder.value(value))  # type: ignore[union-attr]
            case syntax.Vacuum():
                store.vacuum()
            case syntax.Describe(source):
                return self._describe(self._source(source))
            case syntax.Show(subject, target):
                return self._show(subject, target)
        return {}

    def _describe(self, source: Plan | ModelPlan) -> Columns:
        if isinstance(source, ModelPlan):
            summary = Model(self._engine, source).summary()
            return {"property": list(summary), "value": list(map(_plain, summary.values()))}
        schema = source.declared
        rows = [
            (each.name, "dimension", "int64", str(each).rpartition("=")[2], str(side), "")
            for each, side in zip(schema.dimensions, schema.chunks, strict=True)
        ] + [
            (a.name, "attribute", a.type, "", "", "NULL" if a.default is None else str(a.default))
            for a in schema.attributes
        ]
        return _columns("name role type range chunk default", rows)

    def _show(self, subject: str, target: syntax.Name | None) -> Columns:
        store = self._store
        if subject == "settings":
            settings = {
                name: (format_size(value) if value else "automatic") if name.endswith("memory_limit") else value
                for name, value in vars(self._engine.settings).items()
            }
            return {"name": list(settings), "value": list(map(_plain, settings.values()))}
        if target is not None:
            versions = store.versions(self._name(target))
            return _columns(
                "version committed cells", [(v.number, _time(v), sum(v.present.values())) for v in versions]
            )
        latest = [
            version for name in store.names() if (version := store.latest(name)) and version.kind + "s" == subject
        ]
        if subject == "arrays":
            rows = [(v.name, v.number, shape_text(v.parts[""].shape), str(v.parts[""])) for v in latest]
            return _columns("name version shape schema", rows)
        return _columns("name version kind ranks source fit converged", list(map(self._model_row, latest)))

    def _model_row(self, version: Version) -> tuple[Any, ...]:
        model = stored_step(self._store.snapshot(version.name, version.number))
        assert isinstance(model, StoredModel) and model.ranks
        ranks = _plain(model.ranks[:1] if model.kind == "cp" else model.ranks)
        return version.name, version.number, model.kind, ranks, *map(model.record.get, ("source", "fit", "converged"))


def _columns(names: str, rows: list[Any]) -> Columns:
    return {name: [row[at] for row in rows] for at, name in enumerate(names.split())}


def _time(version: Version) -> str:
    return datetime.fromtimestamp(version.committed, UTC).isoformat(" ", "seconds")


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} => {each!r}" for name, each in value.items())
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return f"{value:.8g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)
