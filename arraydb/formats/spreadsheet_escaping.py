"""Escaping CSV text with a leading apostrophe, where it would otherwise be read as a formula or a value."""

import re

NULL = "\\N"
"""How an export spells NULL in a row that would otherwise be blank."""
MISSING = r"na|n/a|#n/a|#na|<na>|nan|-nan|nat|null|none|-|--|\?|\."
"""Spellings of NULL among numbers and dates, in any letter case. Among text they are text."""

_ALWAYS = re.compile(r"[-=+@\s].*|.*\s|\\N|", re.DOTALL)
_TYPED = re.compile(rf"{MISSING}|true|false|inf(inity)?|.*\d(\.|,|\s*(z|utc|[ap]m))?", re.IGNORECASE)


def guarded(text: str, typed: bool = False) -> str:
    """Return the text as a CSV field that stays text. With `typed`, guard what looks like a number, date or NULL too.

    >>> guarded("=1+1"), guarded("12"), guarded("12", typed=True), guarded("'t Hooft")
    ("'=1+1", '12', "'12", "'t Hooft")
    """
    bare = text.lstrip("'")
    return "'" + text if _ALWAYS.fullmatch(bare) or ((typed or bare != text) and _TYPED.fullmatch(bare)) else text


def unguarded(field: str) -> str:
    """Reverse `guarded`. Only an apostrophe that it could have added is removed."""
    return field[1:] if field.startswith("'") and guarded(field[1:], typed=True) == field else field
