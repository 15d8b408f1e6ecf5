"""A pass over a worksheet's XML, for what calamine does not tell.

calamine gives a formula without a result as a blank, rounds long integers, and gives a date before 1900 as midnight. It
also holds the whole rectangle of a sheet's cells, so the size of that must be known before it starts.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

import numpy as np

Cell = tuple[int, int]
"""A row and a column, counted from 0."""

_PIECE_BYTES = 1 << 20
_CELL_BYTES, _VALUE_BYTES = 32, 80
"""What calamine takes for each cell of the rectangle, and for each value while it reads them."""
_ADDRESS = re.compile(rb"""\br=["']([A-Z]{1,3})(\d+)["'][^<>]*(?<!/)>""")
_FORMULA = re.compile(rb"<(?:\w+:)?f(?:\s[^<>]*)?(?:/>|>[^<]*</[^<>]*>)\s*(?:<(?:\w+:)?v(?:\s[^<>]*)?>([^<]*))?")
_LONG_INTEGER = re.compile(rb"v>(-?\d{16,19})</")
_NEGATIVE = re.compile(rb"v>-")
_START_OF_CELL = re.compile(rb"<(?:\w+:)?c[\s>]")


@dataclass
class Survey:
    nbytes: int = 0
    """The memory that reading the sheet takes."""
    uncalculated: list[Cell | None] = field(default_factory=list)
    """The formulas that have no result. A cell need not state its address."""
    long_integers: dict[Cell | None, str] = field(default_factory=dict)


class Worksheet:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheet = next(each for each in book.iterfind("{*}sheets/*") if each.get("name") == name)
        key = next(value for attribute, value in sheet.items() if attribute.endswith("}id"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == key)
        self._archive, self._part = archive, posixpath.normpath(posixpath.join("/xl", target))[1:]
        # XlsxWriter stores 0 as the result of each formula, and asks Excel to calculate them all.
        self._has_placeholders = any(x.get("fullCalcOnLoad") in ("1", "true") for x in book.iterfind("{*}calcPr"))

    def survey(self) -> Survey:
        found, columns, rows, count = Survey(), set[bytes](), list[int](), 0
        for piece in self._pieces():
            if addresses := _ADDRESS.findall(piece):
                letters, numbers = zip(*addresses, strict=True)
                columns.update(letters)
                rows += [min(map(int, set(numbers))), max(map(int, set(numbers)))]
            count += piece.count(b"c>")
            for match in _FORMULA.finditer(piece) if b"<f" in piece or b":f" in piece else ():
                if not match[1] or (self._has_placeholders and match[1] == b"0"):
                    tag = _tag_before(piece, match.start())
                    if match[1] is None or not re.search(rb"""\bt=["']str["']""", tag):  # Its result may be "".
                        found.uncalculated.append(_cell(tag))
            for match in _LONG_INTEGER.finditer(piece):
                found.long_integers[_cell(_tag_before(piece, match.start()))] = match[1].decode()
        area = (int(np.ptp(rows)) + 1) * (int(np.ptp(list(map(_column, columns)))) + 1) if rows else count
        texts = sum(each.file_size for each in self._archive.infolist() if "sharedstrings" in each.filename.lower())
        found.nbytes = _CELL_BYTES * area + _VALUE_BYTES * count + 2 * texts
        return found

    def negative_cells(self) -> Iterator[Cell | None]:
        for piece in self._pieces():
            yield from (_cell(_tag_before(piece, match.start())) for match in _NEGATIVE.finditer(piece))

    def _pieces(self) -> Iterator[bytes]:
        """Yield the XML in pieces that end with a whole row."""
        rest = b""
        with self._archive.open(self._part) as file:
            while more := file.read(_PIECE_BYTES):
                piece, end, rest = (rest + more).rpartition(b"row>")
                yield piece + end


def _tag_before(piece: bytes, at: int) -> bytes:
    """Return the opening tag of the cell that holds this offset."""
    while (at := piece.rfind(b"<", 0, at)) > 0 and not _START_OF_CELL.match(piece, at):
        pass
    return piece[at : piece.find(b">", at) + 1]


def _cell(tag: bytes) -> Cell | None:
    address = _ADDRESS.search(tag)
    return (int(address[2]) - 1, _column(address[1])) if address else None


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters))) - 1


def cell_name(cell: Cell) -> str:
    """Return a cell's address as Excel shows it.

    >>> cell_name((0, 0)), cell_name((9, 27))
    ('A1', 'AB10')
    """
    letters, number = "", cell[1] + 1
    while number:
        number, letter = divmod(number - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{cell[0] + 1}"
