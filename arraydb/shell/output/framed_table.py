"""Drawing a preview as a framed table that fits the terminal.

Data is wrapped in rich's `Text`, so none of it is read as markup.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from ...api.display.preview import EMPTY, GAP, Preview, ends
from ...api.display.text import cell_text, without_midnight
from ...models.plots.axis import shortened
from ...runtime.printable import printable

_LONGEST_LABEL, _LONGEST_TEXT, _WRAPPED = 24, 400, 16
_NARROWEST_TEXT, _LONGEST_WORD = 8, 15
_GRID_DIGITS, _MARGINS = 5, 3


def framed(preview: Preview, width: int) -> tuple[Table, int]:
    """Return the table, and how many columns did not fit."""
    if preview.across:
        preview = replace(preview, header=without_midnight(preview.header))
    rows = [[GAP] * len(preview.header) if row is None else row for row in preview.rows]
    columns = [_Column(preview, at, [row[at] for row in rows]) for at in range(len(preview.header))]
    keys, values = columns[: preview.keys], columns[preview.keys :]
    gap = _Column(Preview([GAP], []), 0, [GAP] * len(rows))
    keys = _fitted(keys, gap, width - 1 - sum(each.least for each in values[:1]) - gap.least * (len(values) > 1))
    values = _fitted(values, gap, width - 1 - sum(each.least for each in keys))

    table = Table(box=box.ROUNDED, border_style="dim")
    for each, room in zip((*keys, *values), _widths([*keys, *values], width - 1), strict=True):
        table.add_column(
            Text(each.header),
            header_style="cyan" if preview.across and each in values else "bold",
            style="cyan" if each in keys else "",
            justify="left" if each.is_text else "right",
            width=room,
            overflow="fold",
        )
    for row in zip(*(each.cells for each in (*keys, *values)), strict=True):
        table.add_row(*(Text(cell, "dim" if cell in (GAP, EMPTY, "NULL") else "") for cell in row))
    return table, sum(each not in keys and each not in values for each in columns)


class _Column:
    def __init__(self, preview: Preview, at: int, values: Sequence[Any]) -> None:
        is_key = at < preview.keys
        longest = _LONGEST_LABEL if is_key else _LONGEST_TEXT
        self.header = shortened(
            printable(preview.header[at]), _LONGEST_LABEL if preview.across and not is_key else _LONGEST_TEXT
        )
        texts = [_brief(each) if preview.across else cell_text(each) for each in values]
        self.cells = [shortened(each, longest) for each in (without_midnight(texts) if is_key else texts)]
        self.is_text = not is_key and any(isinstance(each, str) and each not in (GAP, EMPTY) for each in values)
        self.width = max(map(cell_len, (self.header, *self.cells)))
        unbroken = 0 if self.is_text else max(map(cell_len, self.cells), default=0)
        word = max((cell_len(word) for each in (self.header, *self.cells) for word in each.split()), default=0)
        wrapped = min(max(word, _NARROWEST_TEXT), _LONGEST_WORD) if self.is_text else _WRAPPED
        self.least = max(unbroken, min(self.width, wrapped)) + _MARGINS
        """With its padding and a rule. Text may be wrapped, and a long word folded."""


def _brief(value: Any) -> str:
    """Fewer digits leave room for more columns, but a whole part is no longer than its exponent form."""
    whole = len(f"{abs(value):.0f}") if isinstance(value, float) and abs(value) < 1e10 else 0
    return cell_text(value, max(_GRID_DIGITS, whole))


def _fitted(columns: list[_Column], gap: _Column, room: int) -> list[_Column]:
    """As many as fit, from both ends."""
    chosen, count = columns, len(columns)
    while count > 1 and sum(each.least for each in chosen) > room:
        count -= 1
        first, last = ([columns[at] for at in span] for span in ends(len(columns), count))
        chosen = [*first, gap, *last]
    return chosen


def _widths(columns: list[_Column], room: int) -> list[int]:
    """Spare room goes first to the columns that lack least, so that few are wrapped."""
    widths = [each.least - _MARGINS for each in columns]
    spare = max(0, room - sum(each.least for each in columns))
    wrapped = sorted((each.width - widths[at], at) for at, each in enumerate(columns) if each.width > widths[at])
    for done, (lacking, at) in enumerate(wrapped):
        share = min(lacking, spare // (len(wrapped) - done))
        widths[at] += share
        spare -= share
    return widths
