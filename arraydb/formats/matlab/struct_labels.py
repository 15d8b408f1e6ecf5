"""Finding an array's labels in the other fields of its struct, where the drEEM toolbox keeps them."""

from collections.abc import Mapping, Sequence

import numpy as np

from arraydb_storage import Dimension, Labels
from arraydb_storage.grid import Shape

from .axis_labels import Annotations, dimension, label_count, split_rest, tells_apart, to_labels
from .values import MatValue

_DREEM_MODES = {"filelist": 0, "i": 0, "Em": 1, "Ex": 2}
"""drEEM's array is samples by emission by excitation, which settles the modes even where their lengths are equal."""
_DREEM_DIMENSIONS = {"filelist": "sample", "Em": "Em", "Ex": "Ex"}


def annotations_beside(shape: Shape, fields: Mapping[str, MatValue]) -> Annotations:
    """A field becomes labels if its length shows which mode it runs along."""
    counts = {name: label_count(field) for name, field in fields.items()}
    is_dreem = len(shape) == 3 and (counts.get("Em"), counts.get("Ex")) == shape[1:]
    found: list[list[Labels]] = [[] for _ in shape]
    rest = {}
    for name, field in fields.items():
        modes = [mode for mode, length in enumerate(shape) if length == counts[name] and length > 1]
        if is_dreem and name in _DREEM_MODES and shape[_DREEM_MODES[name]] == counts[name]:
            modes = [_DREEM_MODES[name]]
        if len(modes) == 1 and (labels := to_labels(name, field)):
            found[modes[0]].append(labels)
        else:
            rest[name] = field
    dimensions = [_dimension(mode, length, found[mode], is_dreem=is_dreem) for mode, length in enumerate(shape)]
    return Annotations(dimensions, *split_rest(rest))


def _dimension(mode: int, length: int, labels: Sequence[Labels], *, is_dreem: bool) -> Dimension:
    """The dimension is named after its axis, if exactly one of the labels can be that."""
    if is_dreem and (known := [each for each in labels if each.name in _DREEM_DIMENSIONS and tells_apart(each)]):
        return dimension(_DREEM_DIMENSIONS[known[0].name], length, labels, known[0])
    axes = [each for each in labels if tells_apart(each) and (each.type == "text" or _is_sorted(each))]
    own = axes[0] if len(axes) == 1 else None
    return dimension(own.name if own else f"d{mode}", length, labels, own)


def _is_sorted(labels: Labels) -> bool:
    rising = labels.values[1:] > labels.values[:-1]
    return bool(np.all(rising) or not np.any(rising))
