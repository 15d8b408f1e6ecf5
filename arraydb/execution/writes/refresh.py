"""REFRESH MODEL: fitting a stored model again, to the latest version of its source, as a new version of the model."""

import logging

from arraydb_operators.runtime.run import Run
from arraydb_storage import QueryError

from ...planner.binder.definitions.reads import is_behind, latest_in, reads_of
from ...planner.binder.refresh import bind_refresh, check_refreshable
from ...planner.binder.statement_binder import Binder
from ...planner.logical.fitting.models import StoredModel
from ...planner.logical.writes import Write
from ...planner.physical.writes import WritePlan
from .create import store_model


def plan_refresh(name: str, binder: Binder) -> WritePlan:
    store = binder.store
    version = (snapshot := store.snapshot(name)).version
    if version.kind != "model":
        article = "an" if version.kind == "array" else "a"
        raise QueryError(f"'{name}' is {article} {version.kind}, and only a model can be refreshed")
    check_refreshable(model := StoredModel(snapshot), binder)
    if is_behind(version.metadata, latest_in(store)) is False:

        def keep(run: Run) -> None:
            if all(each.pinned is not None for each in reads_of(version.metadata)):
                logging.getLogger("arraydb").warning(
                    "'%s' stays as it is, because its source names a version: %s.", name, version.metadata["source"]
                )

        return WritePlan(Write("Keep", f"the model {name}, which is up to date"), keep)
    store.check_free(name, "model", replace=True)
    refreshed = bind_refresh(model, binder)

    def perform(run: Run) -> None:
        store_model(store, name, refreshed, True, binder.engine.settings, run, follows=version)

    return WritePlan(Write("Store", f"the model {name}", [refreshed]), perform)
