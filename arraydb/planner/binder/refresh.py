"""Binding a stored model's definition again, to the latest versions of its sources."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from arraydb_storage import DataError, Error, NotFoundError, QueryError

from ...language import syntax
from ...models.family import Family
from ..logical.fitting.fits import FitModel, StartingFactors
from ..logical.fitting.models import StoredModel
from ..logical.fitting.refresh import RefreshedModel
from .definitions.queries import outer_call
from .definitions.reads import KEY, latest_in, reads_of
from .definitions.recording import definition_of
from .definitions.values import decoded
from .operator_table import apply
from .statement_binder import Binder
from .tensor_operators.models import paired_positions
from .views import query_in, without_files


def check_refreshable(model: StoredModel, binder: Binder) -> None:
    record, name = model.snapshot.version.metadata, model.name
    way_out = f"fit it again with CREATE OR REPLACE MODEL {name} AS {model.outline.family.name.upper()}(...)"
    if not isinstance(definition := record.get(KEY), dict):
        raise QueryError(f"'{name}' cannot be refreshed, because it does not record how it was made; {way_out}")
    if not (reads := reads_of(record)):
        raise QueryError(
            f"'{name}' cannot be refreshed, because its fit used {definition.get('obstacle', 'something')}, which this "
            f"database does not keep; store the data first, and {way_out}"
        )
    latest = latest_in(binder.store)
    for each in reads:
        if each.pinned is not None and each.is_lost(latest(each.name)):
            raise NotFoundError(f"'{name}' was fitted to {each.name}@{each.pinned}, which has been dropped; {way_out}")


def bind_refresh(model: StoredModel, binder: Binder) -> RefreshedModel:
    """`binder` must have read nothing yet."""
    family, record = model.outline.family, model.snapshot.version.metadata
    term, refusal = record[KEY].get("term"), f"REFRESH MODEL reads no file, but '{model.name}' needs"
    with without_files(binder.engine, refusal):
        try:
            arguments, options = _fit_call(term, binder)
        except NotFoundError as error:
            raise NotFoundError(f"'{model.name}' cannot be refreshed without its source: {error}") from None
        except Error:
            raise
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
            raise DataError(f"the definition of '{model.name}' is damaged ({error}); fit the model again") from error
        try:
            fit, fresh = _fits(family, arguments, options, model, binder)
            earlier = StartingFactors([model], *paired_positions(fit.problem, model))
        except QueryError as error:
            raise QueryError(
                f"'{model.name}' cannot be refreshed, because its source no longer suits it ({error}); fit it again "
                "with CREATE OR REPLACE MODEL"
            ) from None
    kept = {"options": record["options"], KEY: definition_of(term, binder.reads)}
    return RefreshedModel(fit, fresh, earlier, kept)


def _fits(
    family: Family[Any, Any], arguments: list[Any], given: Mapping[str, Any], model: StoredModel, binder: Binder
) -> tuple[FitModel, FitModel | None]:
    """The fit to run and, if that starts from the old model, one that starts afresh."""
    own = {each.name for each in fields(family.options)}  # A model of CP_RANKS has further options.
    options = family.with_defaults({name: each for name, each in given.items() if name in own}, model.outline)
    start = model.snapshot.version.metadata["options"].get("init")

    def fit(init: Any) -> FitModel:
        found = apply(family.name, arguments, {**options, **({"init": init} if init else {})}, binder.engine)
        assert isinstance(found, FitModel)
        return found

    named_start = None if start == "given factors" else start
    if not family.refreshes_from_model(options):
        return fit(named_start), None
    warm = fit(model).changed(refreshes=True)
    with suppress(QueryError):  # Its ranks or its fixed factors may come from `init`.
        return warm, fit(named_start)
    return warm, None


def _fit_call(term: Any, binder: Binder) -> tuple[list[Any], dict[str, Any]]:
    """The arguments and the options of the operator that made the model, apart from `init`."""
    if "operator" in term:
        return _operands(term, binder)
    binder, source = _query(term, binder)
    if (outer := outer_call(source)) is None:
        raise QueryError("a model that a view or a WITH clause fitted cannot be refreshed; store the fit itself")
    for each in outer.named:
        binder = binder.naming(each.name, binder.step(each.expression), each.columns)
    options = {name: each for name, each in outer.call.options.items() if name != "init"}
    return list(map(binder.value, outer.call.arguments)), binder.options(options)


def _operands(term: Any, binder: Binder) -> tuple[list[Any], dict[str, Any]]:
    options = {name: _value(each, binder) for name, each in term["options"].items()}
    return [_value(each, binder) for each in term["arguments"]], options


def _query(term: Any, binder: Binder) -> tuple[Binder, syntax.Expression]:
    values = {key: _value(each, binder) for key, each in term["parameters"]}
    is_list = bool(values) and all(isinstance(key, int) for key in values)
    parameters = [values.get(key) for key in range(min(max(values), 1 << 20) + 1)] if is_list else values
    # Its parsed text may be that of another term, whose sources were bound with other parameters.
    return replace(binder, parameters=parameters, sources={}), query_in(term["query"], "the model")


def _value(term: Any, binder: Binder) -> Any:
    match term:
        case {"stored": name}:
            return binder.step(syntax.Reference(syntax.Name(name)))
        case {"operator": name}:
            return apply(name, *_operands(term, binder), binder.engine)
        case {"query": _}:
            inner, source = _query(term, binder)
            return inner.step(source)
    return decoded(term, lambda each: _value(each, binder))
