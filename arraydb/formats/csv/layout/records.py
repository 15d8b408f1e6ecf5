"""Splitting lines into fields in Python, for the ends of a file and for lines that Arrow's parser cannot read.

The standard library's parser does not say which fields were quoted, and its limit on their length is global.
"""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ....options import shown

_QUOTED_LINES = 4
_INSIDE_QUOTES = '(?:[^"]++|"")*+'


class Record(NamedTuple):
    first: int
    """The number of its first line."""
    last: int
    fields: list[str]
    quoted: bool
    """Whether its first field is in quotes."""

    @property
    def extent(self) -> int:
        """The number of fields up to the last that is not blank."""
        return next((len(self.fields) - at for at, each in enumerate(reversed(self.fields)) if each), 0)


class SkippedLines(NamedTuple):
    """The line numbers and an excerpt of some skipped lines, for a notice.

    Keeping the lines would be too much for a large glob.
    """

    first: int
    last: int
    excerpt: str

    @classmethod
    def of(cls, lines: Sequence[Record], delimiter: str) -> "SkippedLines | None":
        if not lines:
            return None
        texts = [shown(delimiter.join(each.fields[: each.extent])) for each in lines[:_QUOTED_LINES]]
        more = f" and {len(lines) - len(texts):,} more" if len(lines) > len(texts) else ""
        return cls(lines[0].first, lines[-1].last, ", ".join(texts) + more)


def lines_of(text: str) -> Iterator[str]:
    """Split at line ends as a file does, and keep them."""
    return io.StringIO(text, newline="")


def records(lines: Iterable[str], delimiter: str, above: int = 0) -> Iterator[Record]:
    """Yield the records that are not blank, without the spaces that stand outside quotes.

    `above` is the number of lines in the file before these.
    """
    rest, last = iter(lines), above
    for line in rest:
        parts = [line]
        if '"' in line and ends_inside_quotes(line, delimiter):
            parts.extend(lines_to_closing_quote(rest, delimiter))
        text = "".join(parts).rstrip("\r\n")
        record = Record(last + 1, last := last + len(parts), _fields(text, delimiter), text.lstrip(" ")[:1] == '"')
        if record.extent:
            yield record


def ends_inside_quotes(text: str, delimiter: str) -> bool:
    """A quote opens only at the start of a field, so the one in `5" disk` is a character like any other."""
    return not _closed_fields(delimiter).fullmatch(text)


def lines_to_closing_quote(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """Yield the rest of a record whose previous line ended inside quotes."""
    for line in lines:
        yield line
        if '"' in line and not ends_inside_quotes('"' + line, delimiter):
            return


def _fields(text: str, delimiter: str) -> list[str]:
    if '"' not in text and delimiter != " ":
        return list(map(_trimmed if "'" in text else str.strip, text.split(delimiter)))
    fields = []
    for quoted, bare, separator in _field(delimiter).findall(text):
        fields.append(quoted[1:].replace('""', '"') + bare.rstrip() if quoted else _trimmed(bare))
        if not separator:
            break
    return fields


def _trimmed(field: str) -> str:
    """After an apostrophe, spaces belong to the text."""
    field = field.lstrip()
    return field if field.startswith("'") else field.rstrip()


@cache
def _field(delimiter: str) -> re.Pattern[str]:
    separator = re.escape(delimiter)
    return re.compile(rf' *+(?:("{_INSIDE_QUOTES})"?)?([^{separator}]*+)({separator}|\Z)')


@cache
def _closed_fields(delimiter: str) -> re.Pattern[str]:
    ends = re.escape(delimiter) + r"\r\n"
    return re.compile(rf'(?: *+(?:"{_INSIDE_QUOTES}"|(?!"))[^{ends}]*+[{ends}]?)*+')
