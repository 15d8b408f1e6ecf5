"""`connect`, which opens a database in a folder or reaches one on a server."""

import os
from collections.abc import Mapping
from typing import Any

from arraydb_storage import QueryError
from arraydb_storage.urls import SCHEMES, is_url, scheme_of

from .api.connection import Connection
from .execution.database import Database
from .options import shown
from .runtime.settings import Settings


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    read_only: bool = False,
    cluster: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Connection:
    """Open the database in a folder, creating it if need be. Without a path it is temporary.

    A `grpc://` or `grpc+tls://` URL connects to a server, with a `token` and perhaps a `tls_ca`. Any other URL opens
    a published database, for reading. `storage_options` are fsspec's, for it and for the URLs in statements.
    `cluster` is a Dask scheduler's address, or a `distributed.Client`.

    >>> with connect(memory_limit="64MB") as db:
    ...     db.sql("FROM build(<v: int32> [i=1:3], i * i)").fetchall()
    [(1, 1), (2, 4), (3, 9)]
    """
    if not (path is None or isinstance(path, str | os.PathLike)):
        raise QueryError(f"a database is opened by the path of its folder or by a URL, not by {shown(path)}")
    if not isinstance(storage_options, Mapping | None):
        raise QueryError("storage_options must be a dict of fsspec's options, such as {'anon': True}")
    if path is not None and is_url(path) and (scheme_of(os.fspath(path)) not in SCHEMES or "token" in settings):
        from .remote.client.connection import Client  # Deferred for start-up time: Arrow Flight is slow to import.

        if cluster is not None:
            raise QueryError("a server has its own cluster; start it with arraydb serve --cluster")

        client = Client.open(os.fspath(path), read_only, **settings)
        client.engine.storage_options = storage_options
        return Connection(client.database)
    return Connection(Database.open(path, Settings.of(settings), read_only, cluster, storage_options))
