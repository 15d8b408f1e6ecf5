"""Finding the character that separates a file's fields, and how many fields a row has."""

import re
from collections import Counter
from collections.abc import Sequence

from ..spellings.appearance import is_value
from .records import Record, lines_of, records

DELIMITERS = "\t;|,"
"""In order of preference: a comma is the likeliest to be part of a value."""
_QUOTED = re.compile(f'(?<![^{DELIMITERS} \r\n])"(?:[^"]++|"")*+"')
_SPACED_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*')
"""The header that R's write.table writes by default."""


def likeliest_delimiter(lines: Sequence[str]) -> str:
    if lines and _SPACED_NAMES.fullmatch(lines[0]):
        return " "
    text = _QUOTED.sub("text", "".join(lines))

    def score(delimiter: str) -> tuple[bool, float, int]:
        sample = list(records(lines_of(text), delimiter)) if delimiter in text else []
        length, count = usual_length(sample) if sample else (0, 0)
        if 2 * count > len(sample):
            return length > 1, count / len(sample), 0
        # Most lines are titles or a log, so the delimiter that sets the most values apart is the best.
        return length > 1, 0, count + sum(sum(map(is_value, each.fields)) for each in sample)

    return max(DELIMITERS, key=score)


def usual_length(sample: Sequence[Record]) -> tuple[int, int]:
    """The number of fields in a row, and how many records have it.

    That is the commonest number, the larger on a tie, unless titles or a log outnumber the rows of numbers.
    """
    sample = [each for each in sample if not each.fields[0].startswith("#") or len(sample) < 3] or sample[:1]
    counts = Counter(len(each.fields) for each in sample)
    commonest = max(counts, key=lambda length: (counts[length], length))
    if len(counts) > 1 and not any(_is_mostly_values(each) for each in sample if len(each.fields) == commonest):
        numeric = Counter(len(each.fields) for each in sample if each.extent > 1 and _is_mostly_values(each))
        longest = max(numeric, key=lambda length: (numeric[length], length), default=commonest)
        commonest = longest if counts[longest] > 1 and longest > commonest else commonest
    return commonest, counts[commonest]


def _is_mostly_values(record: Record) -> bool:
    filled = [field for field in record.fields[:50] if field]
    return 2 * sum(map(is_value, filled)) > len(filled)
