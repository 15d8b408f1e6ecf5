"""Durations as text, such as `1 day 06:00:00`."""

import re
from fractions import Fraction

import numpy as np

from arraydb_storage.schema.types import DTYPES, Type, has_nanoseconds
from arraydb_storage.schema.values import Values

_SECOND = 10**9
_NAMES = {
    7 * 86_400 * _SECOND: "w week weeks",
    86_400 * _SECOND: "d day days",
    3600 * _SECOND: "h hr hrs hour hours",
    60 * _SECOND: "m min mins minute minutes",
    _SECOND: "s sec secs second seconds",
    10**6: "ms millisecond milliseconds",
    1000: "us microsecond microseconds",
    1: "ns nanosecond nanoseconds",
}
_NANOSECONDS = {name: length for length, names in _NAMES.items() for name in names.split()}
_NUMBER = r"\d{1,30}(?:\.\d{1,30})?"
_TERM = re.compile(
    rf"\s*(?P<sign>[-+]?)(?:(?P<amount>{_NUMBER})\s*(?P<unit>[a-z]+)"
    r"|(?P<hours>\d{1,30}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d{1,30})?))?)(?:,?\s+|$)"
)


def parse(text: str, type: Type) -> Values | None:
    """A sum of terms such as `2 days`, `1.5 h` and `-06:30:00`. `None` if the type cannot hold it exactly."""
    text, at, nanoseconds = text.lower(), 0, Fraction(0)
    while at == 0 or at < len(text):
        term = _TERM.match(text, at)
        if not term or (term["unit"] and term["unit"] not in _NANOSECONDS):
            return None
        if term["unit"]:
            length = Fraction(term["amount"]) * _NANOSECONDS[term["unit"]]
        else:
            length = (int(term["hours"]) * 3600 + int(term["minutes"]) * 60 + Fraction(term["seconds"] or 0)) * _SECOND
        at, nanoseconds = term.end(), nanoseconds + (-length if term["sign"] == "-" else length)
    count = nanoseconds if has_nanoseconds(type) else nanoseconds / 1000
    if count.denominator != 1 or abs(count) >= 1 << 63:
        return None
    return np.asarray(int(count), np.int64).view(DTYPES[type])


def clock_text(nanoseconds: int) -> str:
    """Hours, minutes and seconds, with no more decimals than they need."""
    second, fraction = divmod(nanoseconds, _SECOND)
    decimals = f".{fraction:09}".rstrip("0") if fraction else ""
    return f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}{decimals}"


def to_text(durations: Values, type: Type) -> Values:
    """As `parse` reads them. Both parts of a negative duration have a sign, as in `-1 day -06:00:00`."""
    scale, texts = 1 if has_nanoseconds(type) else 1000, []
    for count in durations.ravel().view(np.int64).tolist():
        sign = "-" if count < 0 else ""
        days, rest = divmod(abs(count) * scale, _NANOSECONDS["day"])
        parts = [f"{sign}{days} {'day' if days == 1 else 'days'}"] if days else []
        if rest or not days:
            parts.append(sign + clock_text(rest))
        texts.append(" ".join(parts))
    return np.array(texts, object).reshape(durations.shape)
