"""NumPy's advanced indexing. The positions that an index touches are read, and NumPy itself arranges them."""

from typing import Any

import numpy as np

from arraydb_storage import PositionError, Schema
from arraydb_storage.schema.values import Values

from .operands import select


def is_basic(key: Any) -> bool:
    return not any(
        item is None or isinstance(item, list) or np.ndim(item)
        for item in (key if isinstance(key, tuple) else [key])
        if not isinstance(item, slice | int)
    )


def touched(schema: Schema, key: Any) -> tuple[list[range | Values], tuple[Any, ...]]:
    """Return the positions of each dimension that `key` touches, and the index that has its effect on only those."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else [key]:
        array = np.asarray(item) if isinstance(item, list) or np.ndim(item) else None
        if array is not None and array.size and array.dtype.kind not in "biu":
            raise PositionError(f"an array that is an index holds whole numbers or booleans, not {array.dtype}")
        if array is not None and array.dtype == bool:
            items += zip(np.nonzero(array), array.shape, strict=True)
        else:
            items.append(item if array is None else (array.astype(np.int64), None))
    spans = select(
        schema, tuple(slice(None) if isinstance(item, tuple) else item for item in items if item is not None)
    )
    choices: list[range | Values] = [range(span, span + 1) if isinstance(span, int) else span for span in spans]
    mode, index = 0, list[Any]()
    for item in items:
        if item is None or item is Ellipsis:
            mode += 0 if item is None else len(spans) - sum(each is not None for each in items) + 1
            index.append(item)
            continue
        if isinstance(item, tuple):
            (places, masked), dimension = item, schema.dimensions[mode]
            if (
                masked not in (None, dimension.length)
                or ((places < -dimension.length) | (places >= dimension.length)).any()
            ):
                raise PositionError(f"an index does not fit '{dimension.name}', which has {dimension.length} cells")
            choices[mode], inverse = np.unique(places % max(1, dimension.length), return_inverse=True)
        index.append(
            inverse.reshape(places.shape) if isinstance(item, tuple) else slice(None) if isinstance(item, slice) else 0
        )
        mode += 1
    return choices, tuple(index)


def arranged(values: Values, index: tuple[Any, ...]) -> Values:
    try:
        return np.asarray(values[index])
    except IndexError as error:
        raise PositionError(str(error)) from None


def positions_of(schema: Schema, key: Any) -> list[Values]:
    """For each dimension, the position of every cell that `key` selects, in the shape of the selection."""
    choices, index = touched(schema, key)
    return [arranged(each, index) for each in np.broadcast_arrays(*np.ix_(*choices))]
