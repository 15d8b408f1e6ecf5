"""HTML for results, arrays and models in a notebook.

All text from the data passes through `_text`, which escapes it.
"""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from html import escape
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np

from ...metadata import combined
from ...models.family import ModelValue
from ...models.plots.axis import shortened
from ...models.plots.components import draw_model
from ...models.plots.figures import Picture, save
from ...models.plots.options import PlotOptions
from ...planner.binder.description import describe, plain
from ...planner.binder.slicing import sliced
from ...planner.logical.plans import Plan
from ...runtime.engine import Engine
from ...schemas import shape_text
from .preview import GAP, array_preview
from .text import cell_text

_ROWS, _ARRAY_ROWS, _COLUMNS, _LONGEST_TEXT, _DPI = 20, 10, 8, 200, 64


def array_html(name: str, plan: Plan, engine: Engine) -> str:
    schema = describe(plan, engine)
    parts = [_heading(name, shape_text(plan.shape)), _table(list(schema), zip(*schema.values(), strict=True))]
    if metadata := combined(plan.schema, plan.metadata):
        entries = _pairs(dict(islice(metadata.items(), 5 * _ROWS)))
        parts.append(f"<details><summary>metadata ({len(metadata)})</summary>{entries}</details>")
    return _block(*parts, _edges(plan, engine) if plan.schema.cells else "")


def text_html(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def table_html(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    first = list(islice(rows, _ROWS + 1))
    return _block(_table(columns, first[:_ROWS]), f"<p>The first {_ROWS} rows.</p>" * (len(first) > _ROWS))


def ranks_html(columns: Sequence[str], rows: Iterable[Sequence[Any]], draw: Callable[[Any], None]) -> str:
    return _block(_table(columns, rows), _image(draw, "each measure against rank"))


def model_html(summary: dict[str, Any], value: ModelValue) -> str:
    notices, kind, source = map(summary.pop, ("notices", "kind", "source"))
    return _block(
        _heading(f"{kind.upper()} model", source),
        *(f"<p><b>Notice:</b> {_text(notice, 1000)}.</p>" for notice in notices),
        _pairs({name: plain(each) if each == each else None for name, each in summary.items()}),
        _image(partial(draw_model, value, PlotOptions()), "the components along each mode"),
    )


def _edges(plan: Plan, engine: Engine) -> str:
    if plan.slow and sliced(plan, (slice(_COLUMNS),) * len(plan.shape)).slow:
        return "<p>Not computed yet, since that may take long. Index it, or call <code>to_numpy()</code>.</p>"
    preview = array_preview(plan, engine, _ARRAY_ROWS, _COLUMNS)
    rows = [[GAP] * len(preview.header) if row is None else row for row in preview.rows]
    return _table(preview.header, rows, keys=preview.keys) + f"<p>{_text(preview.note)}</p>" * bool(preview.note)


def _image(draw: Callable[[Any], None], description: str) -> str:
    if not find_spec("matplotlib"):
        return ""
    save(Picture(draw, PlotOptions(dpi=_DPI)), file := io.BytesIO(), "png")
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'


def _text(value: Any, longest: int = _LONGEST_TEXT) -> str:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64) and np.isnan(value):
        value = None
    # Notebooks typeset the text between two dollar signs as maths, unless an element separates them.
    return escape(shortened(cell_text(value), longest)).replace("$", "<span>$</span>")


def _heading(name: str, detail: str) -> str:
    return f"<p><b>{_text(name)}</b> {_text(detail)}</p>"


def _pairs(entries: Mapping[str, Any]) -> str:
    return _table((), entries.items(), keys=1)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]], *, keys: int = 0) -> str:
    def line(cells: Sequence[Any], headings: int) -> str:
        tags = ["th" if at < headings else "td" for at in range(len(cells))]
        return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for tag, cell in zip(tags, cells, strict=True))}</tr>"

    head = f"<thead>{line(header, len(header))}</thead>" if header else ""
    return f"<table>{head}<tbody>{''.join(line(row, keys) for row in rows)}</tbody></table>"


def _block(*parts: str) -> str:
    return f'<div class="arraydb">{"".join(parts)}</div>'
