"""Where a picture goes: to pyplot or to a file."""

from collections.abc import Callable
from typing import Any, BinaryIO

from ...formats.extras import optional

Picture = Callable[[Any], None]
"""Draws on an empty matplotlib figure."""
PICTURE_FORMATS = ("png", "svg", "pdf")
_MOST_COLUMNS, _PANEL_WIDTH, _PANEL_HEIGHT = 4, 3.7, 2.9


def pyplot_figure(picture: Picture) -> Any:
    pyplot = optional("matplotlib.pyplot", "plot")
    figure = pyplot.figure(layout="constrained")
    try:
        picture(figure)
    except BaseException:
        pyplot.close(figure)
        raise
    return figure


def save(picture: Picture, file: str | BinaryIO, format: str, dpi: int = 100) -> None:
    """pyplot never hears of this figure, so it needs no display and leaves nothing open."""
    figure = optional("matplotlib.figure", "plot").Figure(layout="constrained")
    picture(figure)
    figure.savefig(file, format=format, dpi=dpi)


def panels(figure: Any, count: int, title: str) -> list[Any]:
    """Size the figure for an even grid of axes."""
    rows = -(-count // _MOST_COLUMNS)
    columns = -(-count // rows)
    figure.set_size_inches(_PANEL_WIDTH * columns, _PANEL_HEIGHT * rows + 0.8)
    figure.suptitle(title, parse_math=False)
    return [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
