"""Drawing a result in a terminal: a grid for an array, a summary for a model, and a framed table for rows."""

from collections.abc import Collection, Iterator

from rich.console import Console, RenderableType
from rich.text import Text

from ...api.array_result import ArrayResult
from ...api.display.preview import array_preview, table_preview
from ...api.result import Result
from ...runtime.printable import printable
from ...runtime.progress import one_bar
from ...schemas import shape_text
from .framed_table import framed
from .sparklines import model_summary

_FEWEST_ROWS, _MOST_ROWS, _OTHER_LINES = 10, 40, 10
_UNCUT_ROWS = 60
"""A listing, such as that of DESCRIBE, is of little use with a gap in it."""


def show(result: Result, most: int | None, told: Collection[str]) -> None:
    """Draw at most `most` rows, by default as many as fit the window. A model's notices in `told` are not repeated."""
    console = Console()
    uncut = most or _UNCUT_ROWS
    most = most or min(_MOST_ROWS, max(_FEWEST_ROWS, console.height - _OTHER_LINES))
    if model := result.to_model():
        console.print(*model_summary(model, console.width, most), sep="\n")
        for notice in model.notices:
            if not any(notice in each for each in told):
                console.print(Text(printable(f"Notice: {notice}."), "yellow"))
    elif result.explains:
        console.out(result.to_text(), highlight=False)
    elif result.columns:
        with one_bar():
            parts = list(_preview(result, most, uncut, console.width))
        for each in parts:
            console.print(each)


def _preview(result: Result, most: int, uncut: int, width: int) -> Iterator[RenderableType]:
    if isinstance(result, ArrayResult) and result.ndim:
        plan = result.__arraydb_plan__()
        preview = array_preview(plan, result.engine, most, max(2, width // 4))
        attributes = ", ".join(str(each) for each in plan.schema.attributes if each.name in result.columns)
        yield Text.assemble(printable(f"<{attributes}> " * bool(attributes)), (f"[{shape_text(result.shape)}]", "bold"))
    else:
        preview = table_preview(result.columns, result, most, uncut)
    table, hidden = framed(preview, width)
    yield table
    left_out = f"{hidden} more column(s) in .mode rows" if hidden and not preview.across else ""
    if note := "; ".join(filter(None, [preview.note, left_out])):
        yield Text(note, "dim")
