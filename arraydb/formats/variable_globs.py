"""Matching a glob such as `trials/*` against the variables of one file."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from arraydb_storage import NotFoundError, QueryError

from .files.paths import natural_key
from .names import last_part, listing

_WILDCARD = re.compile(r"[*?]|\[[^]]+\]")


def is_glob(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def globs_in(asked: Sequence[str] | None, known: Collection[str]) -> list[str]:
    """The option `variable` as globs, or nothing if it names variables. A variable's exact name is no glob."""
    names = [name.strip("/") for name in asked or ()]
    globs = [name for name in names if is_glob(name) and name not in known]
    if globs and len(globs) < len(names):
        raise QueryError(f"'{globs[0]}' is a glob, so each of the variables must be one")
    return globs


def label_of(glob: str, path: str) -> str | None:
    """The parts of a path that the glob's wildcards stand for, or `None` if it does not match."""
    wanted, parts = glob.split("/"), path.split("/")
    if len(wanted) != len(parts) or not all(map(fnmatchcase, parts, wanted)):
        return None
    return "/".join(part for part, pattern in zip(parts, wanted, strict=True) if is_glob(pattern))


def matching_paths(globs: Sequence[str], arrays: Collection[str]) -> dict[str, list[str]]:
    """For each label in natural order, the path that each glob matches under it."""
    found = [{label: path for path in arrays if (label := label_of(glob, path)) is not None} for glob in globs]
    if len(globs) > 1:  # In `spikes_*` and `lfp_*`, only what the wildcard stands for is common to both.
        found = [_without_literals(glob, paths) for glob, paths in zip(globs, found, strict=True)]
    labels = sorted({label for paths in found for label in paths}, key=natural_key)
    for glob, paths in zip(globs, found, strict=True):
        if not paths:
            raise NotFoundError(f"no array of it matches '{glob}'" + (f"; it has {listing(arrays)}" if arrays else ""))
        if lacking := [label for label in labels if label not in paths]:
            raise NotFoundError(f"'{glob}' matches nothing for '{lacking[0]}'; read the variables apart")
    return {label: [paths[label] for paths in found] for label in labels}


def _without_literals(glob: str, paths: Mapping[str, str]) -> dict[str, str]:
    before, *_, after = _WILDCARD.split("/".join(filter(is_glob, glob.split("/"))))
    return {label[len(before) : len(label) - len(after)]: path for label, path in paths.items()}


def attribute_names(globs: Sequence[str]) -> list[str]:
    """The values are named after each glob's last part, without its wildcards. A lone glob that ends in one gives `v`.

    >>> attribute_names(["trial*"]), attribute_names(["trials/*/spikes"]), attribute_names(["spikes_*", "lfp_*"])
    (['v'], ['spikes'], ['spikes', 'lfp'])
    """
    if len(globs) == 1 and is_glob(last_part(globs[0])):
        return ["v"]
    return [_WILDCARD.sub("", last_part(glob)).strip("_-. ") or "v" for glob in globs]
