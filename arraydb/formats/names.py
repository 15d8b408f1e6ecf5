"""Choosing a file's variables by name, and making the names of its dimensions and columns distinct."""

from collections.abc import Collection, Iterable, Sequence

from arraydb_storage import DataError, NotFoundError, QueryError
from arraydb_storage.errors import suggest


def distinct(names: Iterable[str]) -> list[str]:
    """Number the names that repeat an earlier one in any letter case.

    >>> distinct(["t", "x", "T"])
    ['t', 'x', 'T_1']
    """
    taken: dict[str, str] = {}
    for name in names:
        candidate, number = name, 0
        while candidate.casefold() in taken:
            number += 1
            candidate = f"{name}_{number}"
        taken[candidate.casefold()] = candidate
    return list(taken.values())


def last_part(name: str) -> str:
    """Return a variable's name without the groups that it is in."""
    return name.rpartition("/")[2]


def choose(asked: Sequence[str] | None, known: Collection[str], arrays: Sequence[str], own: Sequence[str]) -> list[str]:
    """Return the variables to read: those that were `asked` for, or else those that our `own` export wrote, or else the
    only array.
    """
    if asked:
        return [_find(name.strip("/"), known) for name in asked]
    if own and all(name in known for name in own):
        return list(own)
    if not arrays:
        raise DataError("it holds no array of numbers" + (f", only {listing(known)}" if known else ""))
    if len(arrays) > 1:
        raise QueryError(
            f"it holds several arrays: {listing(arrays)}; "
            f"choose one with an option of COPY or read(), as in variable '{arrays[0]}'"
        )
    return list(arrays)


def _find(name: str, known: Collection[str]) -> str:
    if name in known:
        return name
    alike = [each for each in known if name.casefold() in (each.casefold(), last_part(each).casefold())]
    if len(alike) != 1:
        raise NotFoundError(f"it has no variable '{name}'{suggest(name, known)}")
    return alike[0]


def listing(names: Collection[str]) -> str:
    """Join names for a message, abbreviating a long list."""
    return ", ".join(list(names)[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
