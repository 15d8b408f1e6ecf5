"""Turning the vectors beside a MATLAB array into the labels of its dimensions. Structs and DataSets both use this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arraydb_storage import Dimension, Labels

from .values import MatValue

_LONGEST_TEXT = 1 << 16


class Annotations(NamedTuple):
    """What the fields beside an array say about it."""

    dimensions: list[Dimension]
    metadata: dict[str, str]
    left_out: list[str]
    """The fields that have no place in the array."""


def label_count(node: MatValue) -> int | None:
    """How many labels the value would give, if it is a vector or a char matrix."""
    if node.head.kind == "char":
        return node.head.shape[0]
    is_list = node.head.is_vector and (node.head.is_numeric or node.head.kind == "cell")
    return node.head.size if is_list else None


def to_labels(name: str, node: MatValue) -> Labels | None:
    """Return `None` unless the value is a vector of numbers or a list of texts."""
    if node.head.is_numeric:
        values = node.numbers().flatten()
        return Labels(name, values.dtype.name, values) if node.head.is_vector else None
    texts = node.texts()
    return None if texts is None else Labels(name, "text", np.array(texts, object))


def tells_apart(labels: Labels) -> bool:
    """Whether the labels are all present and distinct, so that they identify the positions."""
    values = labels.values.tolist()
    return labels.type != "bool" and len(set(values)) == len(values) and all(x == x and x != "" for x in values)


def dimension(name: str, length: int, labels: Sequence[Labels], own: Labels | None) -> Dimension:
    """Build a dimension with these labels, of which `own` becomes the dimension's own labels."""
    return Dimension(name, length, labels=tuple(replace(each, name="") if each is own else each for each in labels))


def split_rest(fields: Mapping[str, MatValue]) -> tuple[dict[str, str], list[str]]:
    """Split the fields that are not labels: return the text fields as metadata, and the names of the other non-empty
    ones.
    """
    metadata, left_out = {}, []
    for name, field in fields.items():
        if field.head.size:
            if field.head.kind == "char" and field.head.size <= _LONGEST_TEXT and (lines := field.texts()):
                metadata[name] = "\n".join(lines)
            else:
                left_out.append(name)
    return metadata, left_out
