"""Recognising a matrix that has two columns for each scan: the row labels again, and then that scan's values."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from .records import Record

_NUMBERED = re.compile(r"(.*[_ =])(\d+(?:[.,]\d+)?)( ?nm)?")


def scan_names(header: Record, width: int) -> list[str] | None:
    """The scans' names if the header has one for each pair of columns, beside a blank or one repeated word."""
    if width < 4 or width % 2 or header.extent > width:
        return None
    fields = [*header.fields, ""][:width]
    for names, others in (fields[::2], fields[1::2]), (fields[1::2], fields[::2]):
        if len(set(others)) == 1 and all(names) and len(set(names)) == width // 2:
            return names
    return None


def scan_labels(names: Sequence[str]) -> list[str]:
    """Names that differ only in a number at the end are replaced by that number.

    >>> scan_labels(["lake_EX_240.00", "lake_EX_245.00"]), scan_labels(["lake", "river"])
    (['240.00', '245.00'], ['lake', 'river'])
    """
    found = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    alike = len(found) == len(names) and len({(match[1], match[3]) for match in found}) == 1
    return [match[2] for match in found] if alike else list(names)


def first_unpaired(columns: Sequence[pa.Array]) -> tuple[int, str] | None:
    """The column and the text of a label that differs from the first in its row. A scan may stop early."""
    for at in range(2, len(columns), 2):
        labels, values = columns[at], columns[at + 1]
        if not labels.equals(columns[0]):
            present = pc.or_(pc.not_equal(labels, ""), pc.not_equal(values, ""))
            differing = labels.filter(pc.and_(present, pc.not_equal(labels, columns[0])))
            if len(differing):
                return at, differing[0].as_py()
    return None
