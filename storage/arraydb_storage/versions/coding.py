"""Attributes of text and times, which chunks hold as int64.

A time or a duration is its count of units. A text is its position in the version's list of texts, which is kept as the
labels of one more part. That list only grows, until a version replaces the whole array.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from ..errors import DataError
from ..schema.block import Block, Vector
from ..schema.definition import Attribute, Dimension, Schema
from ..schema.labels import Labels
from ..schema.types import DTYPES, NUMBERS
from ..schema.values import Values

_TEXTS = "texts of attributes"


def coded(attributes: Sequence[Attribute]) -> Sequence[Attribute]:
    """The attributes as chunks hold them."""
    return [each if each.type in NUMBERS else replace(each, type="int64") for each in attributes]


def with_texts(parts: Mapping[str, Schema]) -> dict[str, Schema]:
    """Add the list of texts if an attribute needs it. Its first is empty, which is what a blank cell decodes to."""
    has_text = any(each.type == "text" for schema in parts.values() for each in schema.attributes)
    return {**parts, _TEXTS: _listing([""])} if has_text and _TEXTS not in parts else dict(parts)


def _listing(texts: Sequence[str]) -> Schema:
    labels = Labels("", "text", np.fromiter(map(str, texts), object))
    return Schema((Dimension("code", len(texts), unbounded=True, labels=(labels,)),), (Attribute(type="bool"),), (1,))


def _texts_of(parts: Mapping[str, Schema]) -> Values:
    return parts[_TEXTS].dimensions[0].meaning.values


def decoded(block: Block, attributes: Sequence[Attribute], parts: Mapping[str, Schema]) -> Block:
    def vector(number: int, values: Values, null: Values | None) -> Vector:
        if (type := attributes[number].type) == "text":
            return Vector(np.asarray(_texts_of(parts)[values], object), null)
        return Vector(values if type in NUMBERS else values.view(DTYPES[type]), null)

    return replace(block, vectors={number: vector(number, *each) for number, each in block.vectors.items()})


class Coder:
    """Codes the blocks of one new version. Threads may share it."""

    def __init__(self, parts: Mapping[str, Schema]) -> None:
        self._parts, self._lock = parts, threading.Lock()
        self._codes: dict[str, int] | None = None

    def coded(self, block: Block, attributes: Sequence[Attribute]) -> Block:
        others = [
            number for number in block.vectors if number < len(attributes) and attributes[number].type not in NUMBERS
        ]
        changed = {number: self._vector(block.vectors[number], attributes[number], block) for number in others}
        return replace(block, vectors={**block.vectors, **changed}) if changed else block

    def finished(self, parts: Mapping[str, Schema]) -> Mapping[str, Schema]:
        """The parts, with all the texts that have been coded."""
        has_grown = self._codes is not None and len(self._codes) > len(_texts_of(parts))
        return {**parts, _TEXTS: _listing(list(self._codes or ()))} if has_grown else parts

    def _vector(self, vector: Vector, attribute: Attribute, block: Block) -> Vector:
        values, null, dtype = np.asarray(vector.values), vector.null, DTYPES[attribute.type]
        if values.dtype.kind != dtype.kind or not np.can_cast(values.dtype, dtype):
            raise DataError(
                f"{values.dtype.name} values cannot be held as {attribute.type}, as '{attribute.name}' needs"
            )
        if attribute.type != "text":
            missing = np.isnat(values) if null is None else np.isnat(values) | null
            return Vector(values.astype(dtype).view(np.int64), missing if missing.any() else None)
        for is_kept in (block.present, None if null is None else ~null):  # Other cells hold arbitrary values.
            values = values if is_kept is None else np.where(is_kept, values, np.asarray("", object))
        with self._lock:
            if self._codes is None:
                known = _texts_of(self._parts).tolist()
                self._codes = defaultdict(count(len(known)).__next__, zip(known, count()))
            codes = np.fromiter(map(self._codes.__getitem__, values.ravel().tolist()), np.int64, values.size)
        return Vector(codes.reshape(values.shape), null)
