"""Arrays that become one must be in the same units, where they state any."""

from collections.abc import Mapping
from typing import Any, Protocol

from arraydb_storage import DataError, Schema
from arraydb_storage.types import TIMES


class Described(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def metadata(self) -> Mapping[str, Any]: ...


def check_units(arrays: Mapping[str, Described], way_out: str) -> None:
    """The keys name the arrays in the message. Times have been decoded, so theirs may differ."""
    seen: dict[str, tuple[str, Any]] = {}
    for name, array in arrays.items():
        lone = len(array.schema.attributes) == 1
        for each in array.schema.attributes:
            own = array.metadata if lone else array.metadata.get(each.name)
            if isinstance(own, Mapping) and (units := own.get("units")) is not None and each.type not in TIMES:
                first, expected = seen.setdefault("" if lone else each.name.casefold(), (name, units))
                if units != expected:
                    raise DataError(f"{name} is in units of '{units}', but {first} in '{expected}'; {way_out}")
