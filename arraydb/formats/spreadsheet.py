"""Text that a spreadsheet, or our own reader, would take for something else gets an apostrophe in front."""

import re
from typing import Any

NULL = "\\N"
"""How an export spells NULL in a row that would otherwise be blank."""
MISSING = r"na|n/a|#n/a|#na|<na>|nan|-nan|nat|null|none|-|--|\?|\."
"""Spellings of NULL among numbers and dates, in any letter case. Among text they are text."""

_ALWAYS = re.compile(r"[-=+@\s].*|.*\s|\\N|", re.DOTALL)
_TYPED = re.compile(rf"{MISSING}|true|false|inf(inity)?|.*\d(\.|,|\s*(z|utc|[ap]m))?", re.IGNORECASE)


def as_text(value: Any) -> Any:
    """Text as a CSV field that stays text. Anything else is returned as it is.

    >>> as_text("=1+1"), as_text(-1), as_text("'t Hooft")
    ("'=1+1", -1, "'t Hooft")
    """
    return guarded(value) if isinstance(value, str) else value


def guarded(text: str, typed: bool = False) -> str:
    """With `typed`, text that looks like a number, a date or NULL is guarded too."""
    bare = text.lstrip("'")
    return "'" + text if _ALWAYS.fullmatch(bare) or ((typed or bare != text) and _TYPED.fullmatch(bare)) else text


def unguarded(field: str) -> str:
    """Only an apostrophe that `guarded` could have added is taken off."""
    return field[1:] if field.startswith("'") and guarded(field[1:], typed=True) == field else field
