"""Reading the metadata that pandas and other programs put on an Arrow or Parquet schema and on its fields."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..names import listing
from ..schema_json import KEY, plain

EXTENSION = b"ARROW:extension:name"
"""Names an extension type that pyarrow does not know. The field then has the type of the stored values."""
_BOOKKEEPING = ("ARROW:", "PARQUET:", "_PL_", f"{KEY}.", f"{KEY}_")
"""Keys that begin so say how the columns are stored, and nothing about the data."""
_PANDAS, PANDAS_ATTRIBUTES = "pandas", "PANDAS_ATTRS"


def foreign_metadata(schema: pa.Schema, names: Sequence[str]) -> dict[str, Any]:
    """The schema's entries, a data frame's `attrs`, and under each column's name a dictionary of that field's entries.

    A notice names what cannot be kept.
    """
    left_out: list[str] = []

    def decoded(entries: Mapping[bytes, bytes] | None, owner: str) -> dict[str, Any]:
        found = {}
        for key, value in (entries or {}).items():
            name = key.decode(errors="replace")
            try:
                if name != KEY and not name.startswith(_BOOKKEEPING):
                    found[name] = value.decode()
            except UnicodeDecodeError:
                left_out.append(f"'{name}'{owner}, which is not text")
        return found

    metadata = decoded(schema.metadata, "")
    attributes = _json_object(metadata.pop(_PANDAS, "")).get("attributes")
    metadata |= attributes if isinstance(attributes, dict) else {}
    metadata |= _json_object(metadata.pop(PANDAS_ATTRIBUTES, ""))
    for name, field in zip(names, schema, strict=True):
        entries = decoded(field.metadata, f" of the column '{name}'")
        if pa.types.is_dictionary(field.type) and field.type.ordered:
            left_out.append(f"the order of the categories of the column '{name}'")
        if extension := (field.metadata or {}).get(EXTENSION):
            left_out.append(f"the extension type {extension.decode(errors='replace')!r} of the column '{name}'")
        if entries and name in metadata:
            left_out.append(f"the entries of the column '{name}', whose name is also a key of the table")
        elif entries:
            metadata[name] = entries
    if left_out:
        logging.getLogger("arraydb").warning("Some metadata of the table is left out: %s.", listing(left_out))
    return dict(plain(metadata))


def named_range_index(schema: pa.Schema, rows: int) -> tuple[str, range] | None:
    """pandas stores an index of evenly spaced integers only in its metadata. One with a name is a column of data."""
    match _json_object((schema.metadata or {}).get(_PANDAS.encode(), "")).get("index_columns"):
        case [{"kind": "range", "name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}] if step:
            if name not in schema.names and len(range(start, stop, step)) == rows:
                return name, range(start, stop, step)
    return None


def _json_object(text: str | bytes) -> dict[str, Any]:
    """Parse a JSON object. Return an empty dictionary for anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
