"""Where a picture goes, to pyplot or to a file, and how its panels are laid out."""

from collections.abc import Callable
from math import prod
from typing import Any, BinaryIO, NamedTuple

from arraydb_storage import LimitError

from ...formats.extras import optional
from .options import PlotOptions

PICTURE_FORMATS = ("png", "svg", "pdf")
_MOST_COLUMNS, _PANEL_WIDTH, _PANEL_HEIGHT, _ROW_HEIGHT = 4, 3.7, 2.9, 1.7
_FILE_DPI, _MOST_PIXELS = 150, 1 << 27


class Picture(NamedTuple):
    draw: Callable[[Any], None]
    """Draws on an empty matplotlib figure."""
    options: PlotOptions = PlotOptions()

    def onto(self, figure: Any) -> None:
        self.draw(figure)
        if self.options.title is not None:
            figure.suptitle(self.options.title, parse_math=False).set_visible(bool(self.options.title))
        if self.options.figsize:
            figure.set_size_inches(self.options.figsize)
        for panel in figure.axes:
            panel.spines[["top", "right"]].set_visible(bool(panel.get_gid() == "map"))


def pyplot_figure(picture: Picture) -> Any:
    pyplot = optional("matplotlib.pyplot", "plot")
    figure = pyplot.figure(layout="constrained", dpi=picture.options.dpi)
    try:
        picture.onto(figure)
    except BaseException:
        pyplot.close(figure)
        raise
    return figure


def save(picture: Picture, file: str | BinaryIO, format: str) -> None:
    """pyplot never hears of this figure, so it needs no display and leaves nothing open."""
    figure, dpi = optional("matplotlib.figure", "plot").Figure(layout="constrained"), picture.options.dpi or _FILE_DPI
    picture.onto(figure)
    if prod(figure.get_size_inches() * dpi) > _MOST_PIXELS:
        raise LimitError(f"the picture would pass the limit of {_MOST_PIXELS:,} pixels; lower dpi or figsize")
    with optional("matplotlib", "plot").rc_context({"pdf.fonttype": 42}):  # Journals refuse Type 3 fonts.
        figure.savefig(file, format=format, dpi=dpi)


def panels(figure: Any, count: int, title: str) -> list[Any]:
    """Size the figure for an even grid of axes. A single panel is larger."""
    rows = -(-count // _MOST_COLUMNS)
    columns, scale = -(-count // rows), 1.6 if count == 1 else 1
    figure.set_size_inches(_PANEL_WIDTH * columns * scale, _PANEL_HEIGHT * rows * scale**0.5 + 0.6)
    figure.suptitle(title, parse_math=False)
    return [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def panel_rows(figure: Any, rows: int, columns: int, title: str) -> Any:
    """A matrix of low axes, with a row for each component."""
    figure.set_size_inches(_PANEL_WIDTH * max(1.5, columns), _ROW_HEIGHT * rows + 1.1)
    figure.suptitle(title, parse_math=False)
    return figure.subplots(rows, columns, squeeze=False)


def share_bottom_axis(column: Any) -> None:
    """Panels above each other have the same horizontal axis, so only the last one names it."""
    for panel in [each for each in column if each.get_visible()][:-1]:
        panel.set_xlabel("")
        panel.tick_params(labelbottom=False)
        panel.xaxis.get_offset_text().set_visible(False)


def legend_beside(panel: Any, handles: Any, texts: list[str], title: str | None = None) -> None:
    style = {"fontsize": "small", "frameon": False, "handletextpad": 0.4, "borderaxespad": 0, "labelspacing": 0.2}
    legend = panel.legend(handles, texts, title=title, loc="upper left", bbox_to_anchor=(1.01, 1), **style)
    for text in (legend.get_title(), *legend.get_texts()):
        text.set_parse_math(False)
