"""Finding the stored array, table or model that a name refers to."""

from collections.abc import Mapping, Sequence
from typing import Any

from arraydb_storage import QueryError, Snapshot, Store

from ...modes import matching
from ..logical.fitting.models import StoredModel
from ..logical.scans import Scan
from ..logical.stored_tables import ScanTable

Parameters = Mapping[str, Any] | Sequence[Any]
_STEPS: dict[str, type[Scan | ScanTable | StoredModel]] = {"array": Scan, "table": ScanTable, "model": StoredModel}


def stored_name(store: Store, name: str, quoted: bool = False) -> str:
    """Return the spelling under which a name is stored, or the name as typed if nothing is stored under it."""
    found = [] if quoted else matching(name, store.names(name))
    if len(found) > 1:
        raise QueryError(f"'{name}' may mean {' or '.join(map(repr, found))}; write the one in double quotes")
    return found[0] if found else name


def stored_step(snapshot: Snapshot) -> Scan | ScanTable | StoredModel:
    return _STEPS[snapshot.version.kind](snapshot)
