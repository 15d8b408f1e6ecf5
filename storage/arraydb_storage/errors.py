"""The exceptions that arraydb raises. All derive from `Error`, and the subclass tells what kind of thing went wrong."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .urls import redacted


class Error(Exception):
    """The base of every arraydb failure."""

    position: int | None = None
    """The offset in the SQL text of the character at fault, if it is known."""
    is_final = False
    """Whether it would be of no use to read or plan the query around the fault in another way."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redacted(each) if isinstance(each, str) else each for each in args))

    def __str__(self) -> str:
        # KeyError and OSError would quote or decorate the message.
        return str(self.args[0]) if self.args else ""


class QueryError(Error, ValueError):
    """The request is wrong: bad syntax, an unknown option, shapes that do not match."""


class NotFoundError(QueryError, KeyError):
    """The request names an array, model or version that does not exist."""


class PositionError(QueryError, IndexError):
    """An index lies outside the array."""


class DataError(Error, ValueError):
    """The values or the file cannot be used as asked."""


class LimitError(Error):
    """The work does not fit the memory limit, or passes a stated limit."""


class ConflictError(Error):
    """The name is taken, or another writer changed the array first."""


class CorruptionError(Error):
    """Stored bytes are missing or fail their checksum."""


class InputOutputError(Error, OSError):
    """The operating system refused a read or a write."""


class CancelledError(Error):
    """Another thread, or the client, stopped the work."""


class ConnectionLostError(InputOutputError, ConnectionError):
    """The server or the cluster cannot be reached, or went away."""


class AccessError(Error):
    """The token is wrong, or the connection may not do this."""


@contextmanager
def io_errors(action: str) -> Iterator[None]:
    """Report an `OSError` as "cannot <action>: <cause>"."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        raise InputOutputError(f"cannot {action}: {error.strerror or error}") from error


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the closest known name, or else a short list of them."""
    from difflib import get_close_matches  # Deferred for start-up time.

    folded = {candidate.casefold(): candidate for candidate in known}
    if near := get_close_matches(name.casefold(), folded, n=1):
        return f"; did you mean '{folded[near[0]]}'?"
    return f"; choose from {', '.join(folded.values())}" if 0 < len(folded) <= 16 else ""
