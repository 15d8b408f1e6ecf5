"""Inferring a column's decimal mark.

Each file of a glob has its own, since the files may come from different machines.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..parsing.sheet_reader import Sheet
from ..parsing.value_location import LocatedValue

OTHER_MARK = {".": ",", ",": "."}
Seen = Mapping[str, LocatedValue]
"""The first value of each kind of number that one column of one file holds."""


class DecimalProof(NamedTuple):
    """The decimal marks that are proved for a file by values such as 1.5, which can be read in only one way."""

    marks: set[str]
    borrowed: bool
    """Whether the proof comes from other files with the same delimiter, because the file has none of its own."""


def proved_marks(seen: Seen) -> set[str]:
    return {mark for mark in ".," if mark in seen or f"{mark} grouped" in seen}


def gather_proofs(columns: Iterable[Mapping[Sheet, Seen]]) -> dict[Sheet, DecimalProof]:
    own: dict[Sheet, set[str]] = defaultdict(set)
    by_delimiter: dict[str, set[str]] = defaultdict(set)
    for column in columns:
        for sheet, seen in column.items():
            own[sheet] |= proved_marks(seen)
            by_delimiter[sheet.layout.delimiter] |= own[sheet]
    return {
        sheet: DecimalProof(marks or by_delimiter[sheet.layout.delimiter], not marks) for sheet, marks in own.items()
    }


def infer_mark(seen: Seen, proof: DecimalProof, delimiter: str, *, groups_thousands: bool) -> str:
    """`groups_thousands` says whether the column has a value such as 1,234.5 in any file."""
    way_out = "give decimal '.' or decimal ','"
    if grouped := [mark for mark in ".," if f"{mark} grouped" in seen]:
        return grouped[0]
    point, comma = (seen.get(mark) or seen.get(f"{mark} unsure") for mark in ".,")
    if point and comma:
        raise point.error(f"stands beside {point.beside(comma)}, so the decimal mark is unclear; {way_out}")
    located, mark = point or comma, "," if comma else "."
    if located is None or proved_marks(seen) or proof.marks == {mark}:
        return mark
    if point and not proof.marks and delimiter != ";":
        return "."
    if point and proof.borrowed and delimiter == ",":
        return "."
    if len(proof.marks) == 1 and (groups_thousands if proof.borrowed else comma):
        return OTHER_MARK[mark]
    raise located.error(f"could have a decimal mark or a separator of thousands; {way_out}")


def check_mark(seen: Seen, mark: str) -> None:
    for kind in (OTHER_MARK[mark], f"{OTHER_MARK[mark]} grouped"):
        if kind in seen:
            raise seen[kind].error(f"does not have the decimal mark '{mark}'; correct it, or give decimal")
