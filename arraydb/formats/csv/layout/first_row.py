"""Deciding whether a file's first row is its header or a row of values."""

import re
from collections.abc import Sequence
from itertools import pairwise
from math import isclose
from typing import Literal

from ..spellings.appearance import VALUES, appearance
from .records import Record
from .value_rows import Body

Verdict = Literal["header", "values", "unclear"]

_COLUMN_NAME = re.compile(
    r"(.*[ _])?(name|id|key|code|label|index|row|item|type|kind|class|group|category|variable|parameter|series|"
    r"site|station|location|place|city|country|countries|region|state|area|plot|well|sensor|channel|"
    r"sample|subject|patient|species|gene|compound|analyte|product|treatment|condition|dose|model|method|run|"
    r"date|time|year|month|day|depth|wavelength|nm|em|ex|emission|excitation)s?( ?\(.*\))?|.+\\.+",
    re.IGNORECASE,
)
_YEARS = range(1700, 2301)
_DIGITS = re.compile(r"\d+")


def judge_first_row(first: Record, rows: Sequence[Record], body: Body) -> Verdict:
    """Compare the first row with the `rows` of values below it.

    A header may hold numbers, as `site,2023,2024` does, so looking like the rows below does not suffice.
    """
    fields = [field.strip() for field in first.fields[: body.width]]
    looks = list(map(appearance, fields))
    otherwise: Verdict = "unclear" if set(looks) == {"number"} else "header"
    if not rows:
        has_fraction = any(look == "number" and not field.isdigit() for look, field in zip(looks, fields, strict=True))
        return "unclear" if fields[0] and (has_fraction or "time" in looks) else otherwise
    shared = {look for look, kind in zip(looks, body.columns, strict=True) if look == kind and look in VALUES}
    columns_below = zip(looks, body.columns, body.has_words, strict=True)
    if any(kind in VALUES and look not in (kind, "missing") and not words for look, kind, words in columns_below):
        return "unclear" if "time" in shared else otherwise
    if shared - {"number"}:
        return "values"
    if not shared:
        return otherwise
    below = [[row.fields[at].strip() for row in rows] for at in range(body.width)]
    texts = [(fields[at], below[at]) for at, look in enumerate(looks) if look == "text"]
    lacks_name = not fields[0] and all(below[0])
    if lacks_name or any(_COLUMN_NAME.fullmatch(text) and text not in others for text, others in texts):
        return "header"
    if any(_is_one_of(text, others) for text, others in texts) and all(row.fields != first.fields for row in rows):
        return "values"
    numeric = [at for at, look in enumerate(looks) if look == body.columns[at] == "number"]
    numbers = [_number(fields[at]) for at in numeric]
    columns = [[_number(each) for each in below[at] if appearance(each) == "number"] for at in numeric]
    return _judge_beside_text(numbers, columns) if texts else _judge_numbers_alone(numbers, columns)


def _is_one_of(text: str, others: Sequence[str]) -> bool:
    """Whether the text recurs below, perhaps with another number in it, as `s1` does in `s2`."""
    return _DIGITS.sub("0", text) in (_DIGITS.sub("0", other) for other in others)


def _judge_beside_text(numbers: Sequence[float], columns: Sequence[Sequence[float]]) -> Verdict:
    if _are_years(numbers) and not all(map(_are_years, columns)):
        return "header"
    if len(numbers) > 2 and numbers[0] in (0, 1) and all(b - a == 1 for a, b in pairwise(numbers)):
        return "header"
    if all(map(_resembles, numbers, columns)):
        return "values" if _has_fractions(numbers) and not _is_evenly_spaced(numbers) else "unclear"
    whole_above_fractions = not _has_fractions(numbers) and all(map(_has_fractions, columns))
    is_axis = _is_evenly_spaced(numbers) or (len(numbers) > 1 and all(a < b for a, b in pairwise(numbers)))
    return "header" if is_axis or (whole_above_fractions and _is_sorted(numbers)) else "unclear"


def _judge_numbers_alone(numbers: Sequence[float], columns: Sequence[Sequence[float]]) -> Verdict:
    """Numbers that name columns are sorted, and do not begin a sequence that runs down the first column."""
    begins_sequence = len(columns[0]) > 2 and _is_evenly_spaced([numbers[0], *columns[0]])
    alike = _has_fractions(numbers) and all(map(_resembles, numbers, columns))
    return "values" if alike and (begins_sequence or not _is_sorted(numbers)) else "unclear"


def _number(field: str) -> float:
    """The number's rough size. The decimal mark is not known yet, so the last mark is taken for it."""
    digits = re.sub(r"[^-\d.,einf]|[.,](?=.*[.,])", "", field.lower().replace("\N{MINUS SIGN}", "-"))
    return float(digits.replace(",", "."))


def _resembles(number: float, others: Sequence[float]) -> bool:
    """Whether a number is of the size of the others, and is not a whole number above nothing but fractions."""
    if number.is_integer() and not any(each.is_integer() for each in others):
        return False
    low, high = min(others), max(others)
    margin = max(3 * (high - low), abs(low), abs(high))
    return low - margin <= number <= high + margin


def _has_fractions(numbers: Sequence[float]) -> bool:
    return not all(each.is_integer() for each in numbers)


def _are_years(numbers: Sequence[float]) -> bool:
    return all(each.is_integer() and int(each) in _YEARS for each in numbers)


def _is_sorted(numbers: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))


def _is_evenly_spaced(numbers: Sequence[float]) -> bool:
    steps = [b - a for a, b in pairwise(numbers)]
    return len(steps) > 1 and steps[0] != 0 and all(isclose(step, steps[0], rel_tol=0.05) for step in steps)
