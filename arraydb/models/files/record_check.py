"""Checking the record of a model that comes from a file, since the rest of the program relies on its entries."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arraydb_storage import DataError

from ...options import is_number, is_whole

Check = Callable[[Any], bool]


def _of_type(kind: type) -> Check:
    return lambda value: isinstance(value, kind)


def _list_of(check: Check) -> Check:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _is_count(value: Any) -> bool:
    return is_whole(value) and value >= 0


def _is_training(value: Any) -> bool:
    if not isinstance(value, dict) or not _is_count(value.get("mode")):
        return False
    return _list_of(_list_of(is_number))(value.get("basis")) and bool(np.isfinite(value["basis"]).all())


_REQUIRED: dict[str, Check] = {
    **dict.fromkeys(("family", "source"), _of_type(str)),
    **dict.fromkeys(("fit", "rms_error"), is_number),
    **dict.fromkeys(("observed", "iterations", "starts", "agreed"), _is_count),
    **dict.fromkeys(("history", "lead_in"), _list_of(is_number)),
    **dict.fromkeys(("options", "stats"), _of_type(dict)),
    "converged": _of_type(bool),
    "mode_order": _list_of(_is_count),
    "notices": _list_of(_of_type(str)),
}
_OPTIONAL: dict[str, Check] = {
    **dict.fromkeys(("norm", "objective"), is_number),
    "huber_delta": lambda value: is_number(value) and value >= 0,
    "roles": lambda value: _list_of(_is_count)(value) and len(set(value)) == len(value),
    "training": _is_training,
}


def check_record(record: Any) -> None:
    if not isinstance(record, dict):
        raise DataError("the model's record is damaged")
    for name, check in (_REQUIRED | _OPTIONAL).items():
        if (name in _REQUIRED or record.get(name) is not None) and not check(record.get(name)):
            raise DataError(f"the entry '{name}' of the model's record is missing or damaged")
