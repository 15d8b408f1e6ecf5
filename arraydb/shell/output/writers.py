"""The output formats of `--format` and `.mode`. CSV and JSON stream every row, and a table shows the first ones."""

import json
from collections.abc import Callable
from math import isinf
from typing import TextIO

from ...api.display.text import cell_text
from ...api.result import Result
from .csv_writer import write_csv


def write_table(result: Result, out: TextIO) -> None:
    print(result.to_text(), file=out)


def write_json(result: Result, out: TextIO) -> None:
    """Print the rows as an array of objects. JSON has no infinity, so that is written as text."""
    out.write("[")
    encode = json.JSONEncoder(default=cell_text).encode
    for at, row in enumerate(result):
        values = [str(value) if isinstance(value, float) and isinf(value) else value for value in row]
        out.write(("," if at else "") + "\n" + encode(dict(zip(result.columns, values, strict=True))))
    out.write("\n]\n")


WRITERS: dict[str, Callable[[Result, TextIO], None]] = {
    "table": write_table,  # In a terminal, screen.py draws it instead.
    "rows": write_table,
    "csv": write_csv,
    "json": write_json,
}
