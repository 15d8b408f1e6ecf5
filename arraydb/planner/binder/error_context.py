"""Adding the operator's name, such as "CP: ", to the errors that are raised while it is bound."""

from collections.abc import Iterator
from contextlib import contextmanager

from arraydb_storage import Error


@contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Start the message of any error with `culprit`."""
    try:
        yield
    except Error as error:
        error.args = (f"{culprit}: {error}",)
        raise
