"""The options that constrain or penalise a mode of CP, apart from `nonnegative` and `fixed`, as they are recorded."""

from collections.abc import Mapping, Sequence
from typing import Any

from arraydb_storage import QueryError

from ..modes import mode_name, mode_number
from ..options import Expected, number

SHAPES, PENALTIES = ("unimodal", "orthogonal"), ("smooth", "l1", "l2")
AskedConstraints = tuple[tuple[str, int, float], ...]
"""The option's name, a mode, and the strength there. That is 1 for a constraint that is not a penalty."""

_strength = number(lambda strength: 0 <= strength <= 1e9, "from 0 to 1e9")


def strengths(value: Any) -> float | dict[str | int, float]:
    """Converts the value of a penalty's option."""
    try:
        if isinstance(value, Mapping):
            return {mode_name(mode): _strength(strength) for mode, strength in value.items()}
        return _strength(value)
    except Expected as expected:
        raise Expected("a number from 0 to 1e9, or such numbers by dimension, as in {time: 0.1}") from expected


def asked_constraints(owner: str, dims: Sequence[str], options: Mapping[str, Any]) -> AskedConstraints:
    """From the options of a fit, or from its record. `owner` is the name that an error gives to the array."""
    asked: list[tuple[str, int, float]] = []
    for name in (*SHAPES, *PENALTIES):
        if not (given := options.get(name)):
            continue
        if name in SHAPES:
            found = {mode_number(owner, dims, mode): 1.0 for mode in (dims if given is True else given)}
        elif isinstance(given, Mapping):
            found = {mode_number(owner, dims, mode): strength for mode, strength in given.items()}
            if len(found) < len(given):
                raise QueryError(f"{name} names one dimension of {owner} twice")
        else:
            found = dict.fromkeys(range(len(dims)), given)
        asked += [(name, mode, found[mode]) for mode in sorted(found) if found[mode]]
    return tuple(asked)
