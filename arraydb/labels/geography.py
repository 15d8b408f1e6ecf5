"""Recognising latitude and longitude, which maps and interpolation treat specially."""

import re
from collections.abc import Sequence

from arraydb_storage import Dimension
from arraydb_storage.schema.types import NUMBERS


def _is(dimension: Dimension, name: str, direction: str, *, by_name: bool) -> bool:
    labels = dimension.own_labels
    if labels and labels.type not in NUMBERS:
        return False
    stated = bool(labels and re.fullmatch(rf"degrees?[_ ]?({direction}|{direction[0]})", str(labels.units).lower()))
    return stated or (by_name and dimension.name.casefold() in (name, name[:3]))


def is_longitude(dimension: Dimension, *, by_name: bool = True) -> bool:
    """By the units that the CF conventions give it or, unless that is ruled out, by its name."""
    return _is(dimension, "longitude", "east", by_name=by_name)


def geographic_modes(dimensions: Sequence[Dimension]) -> tuple[int, ...]:
    """The modes of latitude and of longitude, or none unless each has several positions."""
    usable = [(mode, each) for mode, each in enumerate(dimensions) if each.length > 1]
    north = [mode for mode, each in usable if _is(each, "latitude", "north", by_name=True)]
    east = [mode for mode, each in usable if is_longitude(each)]
    return (north[0], east[0]) if north and east and north[0] != east[0] else ()
