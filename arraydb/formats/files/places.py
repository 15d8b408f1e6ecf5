"""Choosing between a local path and a URL."""

from arraydb_operators.runtime.run import Run
from arraydb_storage.urls import is_url

from .local import Place
from .paths import check_replaceable, checked


def place_of(path: str, run: Run, *, writing: bool = False) -> Place:
    if not is_url(path := checked(path)):
        return Place(path, run)
    from .remote import RemotePlace  # Deferred for start-up time.

    return RemotePlace(path, run, writing=writing)


def check_target(path: str) -> None:
    """Refuse a path that no export can be written to, before any work is done."""
    if not is_url(path := checked(path)):
        return check_replaceable(path)
    from arraydb_storage.bucket.services import service_of  # Deferred for start-up time.

    service_of(path, None, writing=True)
    return None
