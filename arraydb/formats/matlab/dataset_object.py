"""Reading the labels of PLS_Toolbox's DataSet object, which describes each mode in cell arrays beside the field `data`.

`axisscale`, `label`, `class` and `title` are modes by 2 by sets: a set's values, then its name. `classlookup` is modes
by sets, and `include` (`includ` in old versions) lists the positions of each mode that are not excluded.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from arraydb_storage import Dimension, Labels
from arraydb_storage.grid import Shape

from .axis_labels import Annotations, dimension, label_count, split_rest, tells_apart, to_labels
from .values import MatValue

_SETS = {"axisscale": "scale", "label": "label", "class": "class"}
"""The fields that hold labels, each with the name for a set that has none."""
_INCLUDE = ("include", "includ")
_BY_MODE = (*_SETS, *_INCLUDE, "title", "classlookup")
_BOOKKEEPING = ("type", "datasetversion")
_MOST_MODES = 32
_NAME_AND_UNIT = re.compile(r"[^/(\[]{4,}(?:/ ?([^\s/]+)|\((.+)\)|\[(.+)\])")


def claimed_shape(stored: Shape, fields: Mapping[str, MatValue]) -> Shape:
    """MATLAB drops modes of length 1 at the end, which still have their rows in `axisscale`."""
    order = max(len(stored), min(fields["axisscale"].head.shape[0], _MOST_MODES))
    return (*stored, *(1,) * order)[:order]


def dataset_annotations(shape: Shape, fields: Mapping[str, MatValue]) -> Annotations:
    reader = _Modes({name: field for name, field in fields.items() if name in _BY_MODE})
    dimensions = [reader.dimension(mode, length) for mode, length in enumerate(shape)]
    metadata, left_out = split_rest({k: field for k, field in fields.items() if k not in (*_BY_MODE, *_BOOKKEEPING)})
    return Annotations(dimensions, metadata, reader.left_out + left_out)


class _Modes:
    def __init__(self, fields: Mapping[str, MatValue]) -> None:
        self._cells = {name: (field.head.shape, field.elements()) for name, field in fields.items()}
        self.left_out = [name for name, field in fields.items() if field.head.kind != "cell" and field.head.size]

    def dimension(self, mode: int, length: int) -> Dimension:
        title = next((each.text() for each in self._row("title", mode)), None)
        scale_name = next((each.text() for each in self._row("axisscale", mode)[1:2]), None)
        name = _identifier(title) or _identifier(re.split(r"[(\[]|(?<=\w{4})/", scale_name or "")[0]) or f"d{mode}"
        scales, texts, classes = (list(self._sets(field, mode, length, name)) for field in _SETS)
        # Samples are known by their names, so that two DataSets meet by those, and variables by their scale.
        candidates = [*texts[:1], *scales[:1]] if mode == 0 else [*scales[:1], *texts[:1]]
        own = next(filter(tells_apart, candidates), None)
        return dimension(name, length, [*scales, *texts, *classes, *self._included(mode, length, name)], own)

    def _row(self, field: str, mode: int) -> Sequence[MatValue]:
        shape, cells = self._cells.get(field, ((), ()))
        return cells[mode :: shape[0]] if cells and mode < shape[0] else []

    def _sets(self, field: str, mode: int, length: int, dimension_name: str) -> Iterator[Labels]:
        row = self._row(field, mode)
        for number, values in enumerate(row[::2]):
            if not values.head.size:
                continue
            title = next((each.text() for each in row[2 * number + 1 :]), None)
            name = _identifier(title) or f"{dimension_name}_{_SETS[field]}"
            if label_count(values) != length or (labels := to_labels(name, values)) is None:
                self.left_out.append(f"{field}{{{mode + 1},{number + 1}}}")
                continue
            yield replace(labels, metadata=_metadata(title))
            if field == "class":
                yield from self._class_names(labels, self._row("classlookup", mode)[number : number + 1])

    def _class_names(self, classes: Labels, lookups: Sequence[MatValue]) -> Iterator[Labels]:
        """A lookup table has a row for each class: its number, and its name."""
        for lookup in lookups:
            cells = lookup.elements()
            pairs = zip(cells[: len(cells) // 2], cells[len(cells) // 2 :], strict=False)
            names = {key.numbers().item(): name.text() for key, name in pairs if _is_number(key)}
            if names:
                texts = [names.get(each) or "" for each in classes.values.tolist()]
                yield Labels(f"{classes.name}_name", "text", np.array(texts, object))

    def _included(self, mode: int, length: int, dimension_name: str) -> Iterator[Labels]:
        for field in _INCLUDE:
            for positions in self._row(field, mode)[:1]:
                if not positions.head.is_numeric:
                    self.left_out.append(f"{field}{{{mode + 1}}}")
                elif not (included := np.isin(np.arange(1, length + 1), positions.numbers())).all():
                    yield Labels(f"{dimension_name}_included", "bool", included)


def _is_number(node: MatValue) -> bool:
    return node.head.is_numeric and node.head.size == 1


def _identifier(title: str | None) -> str:
    """A name that SQL takes without quotes, or "".

    >>> _identifier("Sample Number"), _identifier("260 nm")
    ('Sample_Number', '')
    """
    name = re.sub(r"\W+", "_", title or "").strip("_")
    return name if name.isidentifier() else ""


def _metadata(title: str | None) -> dict[str, str]:
    """
    >>> _metadata("Wavelength/nm")
    {'long_name': 'Wavelength/nm', 'units': 'nm'}
    """
    if not title:
        return {}
    found = _NAME_AND_UNIT.fullmatch(title)
    return {"long_name": title, **({"units": found[1] or found[2] or found[3]} if found else {})}
