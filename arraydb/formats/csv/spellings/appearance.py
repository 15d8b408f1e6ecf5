"""Classifying a single field as a value, a unit or a remark.

This is used to find a file's layout, not its columns' types.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from ...spreadsheet_escaping import MISSING
from . import dates, durations

Appearance = Literal["number", "time", "bool", "missing", "text"]
VALUES = ("number", "time", "bool")

_DATE = re.sub(r"\?P<\w+>", "?:", "|".join([*dates.KINDS.values(), durations.PATTERN]))
_APPEARANCE = re.compile(
    r"(?P<number>[-+\u2212]?(?:(?:\d+(?:[., '\xa0\u202f\u2009\u2019]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|inf))"
    rf"|(?P<missing>{MISSING}|\\N|)|(?P<bool>true|false)|(?P<time>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|{_DATE})",
    re.IGNORECASE,
)
_LONGEST_VALUE = 400

_SYMBOLS = "m|g|s|A|K|V|W|J|N|L|l|M|S|T|F|Hz|Pa|mol|bar|eV|Wh|Ohm|ohm|Ω|rad|sr|lx|Bq|Gy|Sv|Da|atm|eq|Eq|Torr|B"
_UNIT_WORDS = (
    "a\\.?u\\.?|r\\.?u\\.?|arb\\.?|abs|od|cps|counts?|rfu|qsu|ntu|fnu|psu|ph|pp[mbt]v?|percent|pct|ratio|fraction|db|"
    "rpm|psi|mmhg|inhg|mph|kph|knots?|kts?|ft|feet|inch(es)?|lbs?|oz|ha|utc|gmt|iso ?8601|unitless|dimensionless|"
    "deg(rees?)?[ _]?([cfkne]|north|east|true|celsius)?|celsius|fahrenheit|kelvin|radians?|usd|eur|gbp|"
    "(milli|micro|nano|centi|kilo)?(met(er|re)|gram|second|volt|watt|amp|ampere|lit(er|re)|joule|pascal|mole|bar)s?|"
    "secs?|mins?|minutes?|h|hrs?|hours?|d|days?|weeks?|months?|yrs?|years?|units?|[ymd]{2,4}([-/.][ymd]{2,4})+|hh:mm"
)
_UNIT = re.compile(
    rf"(?:(?:1|10\^?-?\d+)[/ ])?(?:[fpnuµμmcdhkMG]?(?:{_SYMBOLS})|C|(?i:{_UNIT_WORDS}))"
    r"(?:\^-?\d|(?<=[a-z])-[123]|(?<=m)[23]|[²³]|⁻[¹²³])?"
    r"(?:[/*·].{1,24}|[ ._](?:per|since)[ _].*|[ .]\w{1,4}\^?-\d.*|[ T:][hHmMsS:]+)?|[%‰°º℃$€£].{0,12}"
)
_BRACKETED = re.compile(r"\((.+)\)|\[(.+)\]")
_NO_MEASUREMENT = re.compile(
    r"[<>].*|n\.? ?[adr]\.?|n/[dr]|b\.?d\.?l?\.?|lo[dq]|err(or)?|fail(ed)?|missing|pending|unknown|trace|#\w+[/!?].*",
    re.IGNORECASE,
)
_REMARK = re.compile(r"#.*|[^\W\d].*[:=](\s.*)?|(?=.*[^\W\d]{3})\S+\s+\S+\s+\S.*|\(.*\)|\[.*\]|[-=*>_`~]{3}.*")


def appearance(field: str) -> Appearance:
    found = _APPEARANCE.fullmatch(field.strip()) if len(field) < _LONGEST_VALUE else None
    return found.lastgroup if found else "text"  # type: ignore[return-value]


def is_value(field: str) -> bool:
    return appearance(field) in VALUES


def usual_appearance(looks: Iterable[Appearance]) -> Appearance:
    """What more than half of the fields of a column that are not missing look like."""
    counts = Counter(looks)
    del counts["missing"]
    if not counts:
        return "missing"
    commonest, count = counts.most_common(1)[0]
    return commonest if 2 * count > counts.total() else "text"


def is_unit(field: str) -> bool:
    """Whether the field is a common unit, or anything in brackets.

    >>> [is_unit(each) for each in ("degrees_north", "mg/L", "m s-1", "[bushels]", "pending")]
    [True, True, True, True, False]
    """
    return bool(_UNIT.fullmatch(field) or _BRACKETED.fullmatch(field)) and not means_no_measurement(field)


def unit_in(field: str) -> str:
    """The unit that a field names, without brackets.

    >>> unit_in("Wavelength (nm)"), unit_in("[K]"), unit_in("W/(m K)")
    ('nm', 'K', 'W/(m K)')
    """
    found = re.fullmatch(r"(?:[^\W\d][\w ]{3,} )?(?:\(([^()]+)\)|\[([^][]+)\])", field.strip())
    return found[1] or found[2] if found else field.strip()


def means_no_measurement(field: str) -> bool:
    """Whether the field is what people write in place of a number, such as `n.d.` or `<0.1`."""
    return bool(_NO_MEASUREMENT.fullmatch(field.strip("()[]")))


def is_comment(field: str) -> bool:
    """Whether the field begins as `# Calibrated` does. `#12` and `#red` may be data."""
    return bool(re.match(r"#+\s+[^\W\d]", field))


def is_remark(field: str) -> bool:
    """Whether the field is a comment, a sentence or a setting such as `Slit: 5`, and so unlikely to name a row."""
    return bool(_REMARK.fullmatch(field[:_LONGEST_VALUE]))
