"""The xarray engine that opens a database lazily: `xarray.open_dataset(path, engine="arraydb")`."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import xarray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_storage import Attribute, Dimension, NotFoundError
from arraydb_storage.schema.label_placement import attached

from .api.array_result import ArrayResult
from .connecting import connect
from .formats.names import distinct
from .formats.objects.xarray import to_xarray
from .labels.reshaping import named_labels
from .planner.binder.operands import as_array
from .planner.logical.cells import Project
from .planner.logical.plans import Plan
from .runtime.engine import Engine


class _Lazy(BackendArray):
    def __init__(self, result: ArrayResult) -> None:
        self._result, self.shape, self.dtype = result, result.shape, result.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        # NumPy would move an array's axis to the front if a whole number stood apart from it.
        values = self._result[tuple([slice(item, item + 1 or None) if isinstance(item, int) else item for item in key])]
        return values[(*[0 if isinstance(item, int) else slice(None) for item in key], ...)]


class Backend(BackendEntrypoint):
    description = "Open the arrays of an arraydb database, lazily"
    # xarray cannot infer the parameters of a method that takes `**options`.
    open_dataset_parameters = "filename_or_obj", "drop_variables", "arrays"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        arrays: Iterable[str] | None = None,
        **options: Any,
    ) -> xarray.Dataset:
        """Each array is a variable, or one for each of its attributes, at the version that it has now.

        The `options` are those of `arraydb.connect`, such as `token` or `memory_limit`.
        """
        if not self.guess_can_open(filename_or_obj):
            raise NotFoundError(f"there is no arraydb database at {filename_or_obj}")
        with ExitStack() as stack:
            db = stack.enter_context(connect(filename_or_obj, **options))
            if arrays is None:
                arrays = [name for name, *_ in db.sql("SHOW ARRAYS")]
            scans = [as_array(db[name]) for name in ([arrays] if isinstance(arrays, str) else arrays)]
            dataset = xarray.Dataset(_variables(scans, db.engine)).drop_vars(drop_variables or [], errors="ignore")
            dataset.set_close(stack.pop_all().close)
        return dataset

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if isinstance(filename_or_obj, str) and filename_or_obj.startswith(("grpc://", "grpc+tls://")):
            return True
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and os.path.isfile(os.path.join(os.path.expanduser(filename_or_obj), "catalog.mdb"))


def _variables(scans: Sequence[Plan], engine: Engine) -> dict[str, xarray.DataArray]:
    names, variables = [], []
    dims = {name for scan in scans for name in scan.schema.dims}
    meanings: dict[str, Any] = {scan.name: None for scan in scans if scan.name not in dims}
    for scan in scans:
        dimensions, attributes = _without_clashes(scan, meanings)
        for number, attribute in enumerate(attributes):
            plan = scan if len(scan.schema.attributes) == 1 else _attribute(scan, number)
            schema = replace(scan.schema, dimensions=dimensions, attributes=(attribute,))
            lazy = indexing.LazilyIndexedArray(_Lazy(ArrayResult(engine, plan)))
            names.append(scan.name if plan is scan else f"{scan.name}_{attribute.name}")
            variables.append(to_xarray(schema, [lazy], scan.metadata))
            variables[-1].encoding["preferred_chunks"] = dict(zip(schema.dims, schema.chunks, strict=True))
    return dict(zip(distinct(names), variables, strict=True))


def _without_clashes(scan: Plan, meanings: dict[str, Any]) -> tuple[tuple[Dimension, ...], tuple[Attribute, ...]]:
    """Rename dimensions and labels whose names already mean something else in the dataset, by prefixing the array's
    name.
    """

    def named(name: str, meaning: Any) -> str:
        return name if meanings.setdefault(name, meaning) == meaning else f"{scan.name}_{name}"

    dimensions = [
        replace(each, name=named(each.name, each.own_labels or (each.start, each.length)))
        for each in scan.schema.dimensions
    ]
    placed = []
    for each in named_labels(scan.schema.dimensions, scan.schema.attributes):
        meaning = each.labels, [dimensions[mode].name for mode in each.modes]
        placed.append(
            each._replace(labels=replace(each.labels, name=each.labels.name and named(each.labels.name, meaning)))
        )
    return attached(placed, dimensions, scan.schema.attributes)


def _attribute(scan: Plan, number: int) -> Plan:
    output = attributes_of(scan.outline)[number]
    return Project(scan, [output], attributes=[scan.schema.attributes[number]])
