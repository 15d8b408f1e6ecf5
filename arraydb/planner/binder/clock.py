"""`current_date`, `now()` and their kin. Wherever they stand, they give the start of the statement in UTC."""

from collections.abc import Callable
from datetime import date, datetime

Reading = Callable[[datetime], date]


def _with_zone(now: datetime) -> datetime:
    return now


def _without_zone(now: datetime) -> datetime:
    return now.replace(tzinfo=None)


CLOCK_WORDS: dict[str, Reading] = {
    "current_date": datetime.date,
    "current_timestamp": _with_zone,
    "localtimestamp": _without_zone,
}
"""These need no brackets. A column of the same name comes first."""
CLOCK_FUNCTIONS: dict[str, Reading] = {
    **dict.fromkeys(("current_date", "today"), datetime.date),
    **dict.fromkeys(("now", "get_current_timestamp", "transaction_timestamp"), _with_zone),
    "current_localtimestamp": _without_zone,
}
