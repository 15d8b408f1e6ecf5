"""The names and paths of the files in a database folder.

FORMAT                              see folder.py
catalog.mdb                         see records.py
catalog.seal                        see sidecar_files.py
hosts.lock                          empty; see host_claim.py
arrays/<identity>/*.seg             see segment.py
arrays/<identity>/head              see sidecar_files.py
arrays/<identity>/oldest            see rebuild.py
arrays/<identity>/<number>.lease    empty; each reader of that version holds a shared lock on it
arrays/<identity>/writer.lock       empty; locked by the array's one writer
staging/                            segments being written, and spilled pages
checkpoints/<digest>/               see checkpoint.py; locked while its work runs

A check or a backup locks the folder itself, and whatever deletes data needs a shared lock on it.
"""

from pathlib import Path

MARKER, CATALOG, ARRAYS, STAGING, CHECKPOINTS = "FORMAT", "catalog.mdb", "arrays", "staging", "checkpoints"
CATALOG_NOTE, HOSTS = "catalog.seal", "hosts.lock"


def array_folders(database: Path) -> list[Path]:
    return sorted(database.glob(f"{ARRAYS}/{'[0-9a-f]' * 32}"))


def database_holding(path: Path) -> Path | None:
    """The database of whose own files `path` is one, or would be."""
    own = MARKER, CATALOG, CATALOG_NOTE, HOSTS, ARRAYS, STAGING, CHECKPOINTS
    folders = (each.parent for each in (path, *path.parents) if each.name in own)
    return next((folder for folder in folders if (folder / MARKER).exists() and (folder / CATALOG).exists()), None)
