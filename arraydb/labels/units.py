"""Comparing units. Values in different units are never mixed, but one unit may be spelled in several ways."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from arraydb_storage import Attribute, DataError, Labels, NotFoundError, Schema
from arraydb_storage.errors import suggest
from arraydb_storage.schema.types import NUMBERS

_SPELLINGS = {
    "degree": "deg degrees ° degree_north degree_n degreen degrees_north degrees_n degreesn "
    "degree_east degree_e degreee degrees_east degrees_e degreese",
    "m": "meter meters metre metres",
    "km": "kilometer kilometers kilometre kilometres",
    "cm": "centimeter centimeters centimetre centimetres",
    "mm": "millimeter millimeters millimetre millimetres",
    "um": "µm μm micron microns micrometer micrometers micrometre micrometres",
    "nm": "nanometer nanometers nanometre nanometres",
    "s": "sec secs second seconds",
    "ms": "msec millisecond milliseconds",
    "min": "minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "Pa": "pascal pascals",
    "hPa": "hpa hectopascal hectopascals mb mbar millibar millibars",
    "K": "kelvin kelvins degk deg_k degree_k degrees_k",
    "degC": "°c celsius degc deg_c degree_c degrees_c degree_celsius degrees_celsius",
    "%": "percent",
}
_SYMBOLS = {spelling: symbol for symbol, spellings in _SPELLINGS.items() for spelling in (symbol, *spellings.split())}


def same_units(first: Any, second: Any) -> bool:
    """Whether two units are the same, in any usual spelling.

    >>> same_units("metres", "m"), same_units("m s**-1", "m/s"), same_units("hPa", "Pa")
    (True, True, False)
    >>> same_units("1/cm", "cm-1"), same_units("W/m²", "W m-2"), same_units("kg/(m2 s)", "kg m-2 s-1")
    (True, True, True)
    """
    return bool(first == second) or _terms(str(first)) == _terms(str(second))


def _terms(units: str) -> list[tuple[str, int]] | str:
    """Each symbol with its power; or the text itself, if it is no product of powers."""
    term = r"(/?)\s*([^\W\d]+|[°%]\w?)(?:\^|\*\*)?(-?\d+)?"
    text = unicodedata.normalize("NFKC", units).strip().replace("\N{MINUS SIGN}", "-").replace("·", " ")
    text = re.sub(r"(?i)(deg|degrees?)\s+(?=north|east|celsius|[NECK]\b)", r"\1_", re.sub(r"^1\s*/", "/", text))
    text = re.sub(
        r"/\s*\(([^()/]*)\)", lambda below: "/" + "/".join(re.split(r"[\s.]+|(?<!\*)\*(?!\*)", below[1])), text
    )
    if not re.fullmatch(r"[\s.*]*", re.sub(term, "", text)):
        return text
    return sorted(
        (_SYMBOLS.get(name.lower(), name) if len(name) > 2 else _SYMBOLS.get(name, name), sign * int(power or 1))
        for slash, name, power in re.findall(term, text)
        for sign in [-1 if slash else 1]
    )


def check_units(items: Mapping[str, Attribute | Labels], way_out: str) -> None:
    """Refuse numbers in different units. The keys say in the message where each item is from.

    An item that states no units fits any. Times and durations have been converted already.
    """
    stated = [(where, each.units) for where, each in items.items() if each.type in NUMBERS and each.units]
    for where, units in stated[1:]:
        if not same_units(units, stated[0][1]):
            raise DataError(f"{where} is in units of '{units}', but {stated[0][0]} in '{stated[0][1]}'; {way_out}")


def with_units(schema: Schema, given: Mapping[str, str]) -> Schema:
    """State the units of some dimensions' labels and of some attributes. Nothing is converted."""
    wanted = {name.casefold(): units for name, units in given.items()}

    def stated(name: str, owner: Any) -> Any:
        units = wanted.pop(name.casefold())
        if owner.type not in NUMBERS or (owner.units is not None and not same_units(owner.units, units)):
            has = f"is in {owner.units}" if owner.type in NUMBERS else f"holds {owner.type}"
            raise DataError(f"'{name}' {has}, so it cannot be in {units}; convert it in a SELECT")
        return replace(owner, metadata={**(owner.metadata or {}), "units": units})

    dimensions = tuple(
        replace(each, labels=(stated(each.name, each.meaning), *(x for x in each.labels if x.name)))
        if each.name.casefold() in wanted
        else each
        for each in schema.dimensions
    )
    attributes = tuple(stated(x.name, x) if x.name.casefold() in wanted else x for x in schema.attributes)
    for name in wanted:
        known = [*schema.dims, *(each.name for each in attributes)]
        raise NotFoundError(f"units names '{name}', which is no dimension or attribute{suggest(name, known)}")
    return replace(schema, dimensions=dimensions, attributes=attributes)
