"""A value and the file that it is in, for errors and notices.

Its line number is searched for only when a message needs it.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

from arraydb_storage import DataError

from ....options import shown
from .sheet_reader import Sheet

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class LocatedValue:
    value: str
    sheet: Sheet | None
    columns: slice | None

    def __str__(self) -> str:
        where = f" on line {self.sheet.line_of(self.value, self.columns)}" if self.sheet else ""
        return f"{shown(self.value)}{where}"

    @property
    def path(self) -> str:
        return self.sheet.source.path if self.sheet else ""

    def error(self, complaint: str) -> DataError:
        return DataError(f"cannot read '{self.path}': {self} {complaint}")

    def notice(self, remark: str) -> None:
        logging.getLogger("arraydb").warning("In '%s', %s %s.", self.path, self, remark)

    def beside(self, other: "LocatedValue") -> str:
        return str(other) if other.path == self.path else f"{other} of '{other.path}'"


def notice_totals(last_labels: Mapping[Sheet, str]) -> None:
    """Warn if a file's last row begins with a word such as "Total".

    The row is kept, since that may be an ordinary label.
    """
    if found := [
        LocatedValue(label, sheet, slice(0, 1)) for sheet, label in last_labels.items() if _TOTAL.fullmatch(label)
    ]:
        others = f", here and in {len(found) - 1:,} more of the files" if len(found) > 1 else ""
        found[0].notice(f"may begin a row of totals, which is read like any other row{others}; footer 1 passes over it")
