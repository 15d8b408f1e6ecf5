"""COPY ... TO: choosing the writer for an array, a table or a model, by the format of the file."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from arraydb_operators.runtime.run import Run
from arraydb_storage import QueryError
from arraydb_storage.urls import redacted

from .. import formats
from ..formats.contents import Gridded, LongForm
from ..formats.files.atomic_write import replacing
from ..formats.files.paths import checked, split_suffix
from ..formats.files.places import check_target, place_of
from ..formats.files.source import failures
from ..models.files.long_form import long_form
from ..models.files.writing import WRITERS
from ..models.plots.figures import PICTURE_FORMATS, Picture, save
from ..options import NoOptions, read_options
from ..planner.binder.sql.scope import as_table
from ..planner.binder.table_metadata import as_table_metadata
from ..planner.logical.fitting.models import ModelPlan
from ..planner.logical.plans import Relation, TablePlan
from ..planner.logical.rows import ListCells
from ..planner.logical.scans import table_of
from ..planner.physical.fitting.models import open_model
from ..planner.physical.plans import physical
from .writes.create import ArrayOptions

Export = Callable[[Run], None]


def bind_export(source: Relation | ModelPlan, path: str, options: Mapping[str, Any]) -> Export:
    """A format that cannot hold a model is refused here, before the model is fitted."""
    with failures("write", path):
        check_target(path)
    given = options.get("format")
    name = (given if isinstance(given, str) and given else split_suffix(redacted(checked(path)))[1][1:]).lower()
    others = {key: value for key, value in options.items() if key != "format"}
    if name in PICTURE_FORMATS:
        from .pictures import bind_picture  # Deferred for start-up time.

        return partial(_export_picture, bind_picture(source, others), path, name)
    if not isinstance(source, ModelPlan):
        return partial(_export, source, path, options)
    name = next((key for key, each in formats.FORMATS.items() if f".{name}" in each.suffixes), name)
    if name in WRITERS:
        read_options(NoOptions, others)
        return partial(_export_model, source, path, WRITERS[name])
    if name not in formats.FORMATS or not formats.FORMATS[name].rows:
        raise QueryError(
            f"cannot write a model to '{path}'; use .npz, .mat, .nc, .csv, .parquet, .png, .svg or .pdf, "
            "or copy one of its parts, such as a factor"
        )
    return partial(_export_long_form, source, path, options)


def _export_picture(picture: Callable[[Run], Picture], path: str, format: str, run: Run) -> None:
    _write(path, partial(save, picture(run), format=format), run)


def _write(path: str, write: Callable[[str], None], run: Run) -> None:
    with failures("write", path), place_of(path, run, writing=True).writing() as local, replacing(local) as temporary:
        write(temporary)


def _export_model(source: ModelPlan, path: str, write: Callable[..., None], run: Run) -> None:
    with open_model(source, run) as value:
        _write(path, partial(write, value.lasting(run)), run)


def _export_long_form(source: ModelPlan, path: str, options: Mapping[str, Any], run: Run) -> None:
    with open_model(source, run) as value:
        _export(table_of(source.name, long_form(value.lasting(run))), path, options, run)


def _export(source: Relation, path: str, options: Mapping[str, Any], run: Run) -> None:
    if isinstance(source, TablePlan):
        with physical(source).open(run) as table:
            long = LongForm(tuple(map(str.__str__, source.columns)), table, None, source.metadata)
            formats.write(path, options, long, None, run)
        return
    schema, rows = ArrayOptions().schema(source.schema), as_table(source)
    assert isinstance(rows, ListCells)
    # Rows that leave a dimension out do not say which array they came from.
    whole = set(source.columns) == {*source.schema.dims, *(each.name for each in source.schema.attributes)}
    names = dict(
        zip([each.name for each in source.schema.attributes], [each.name for each in schema.attributes], strict=True)
    )
    metadata = source.metadata if whole else as_table_metadata(source)
    with physical(source).cells(run) as array:
        columns = tuple(names.get(name, str.__str__(name)) for name in source.columns)
        long = LongForm(columns, rows.operator(array), schema if whole else None, metadata)
        formats.write(path, options, long, Gridded(schema, array, source.metadata), run)
