"""Views. A view is stored as an empty array whose metadata holds the text of its query."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from arraydb_storage import AccessError, QueryError, Schema, Version

from ...language import syntax
from ...language.parser import parse
from ...runtime.engine import Engine

VIEW_SCHEMA = Schema.of((0,), "bool")
MAX_DEPTH = 32
_QUERY = "query"
_THROUGH_A_SERVER = "a view that is made through a server cannot read a file, such as"


def view_metadata(text: str) -> dict[str, Any]:
    return {_QUERY: text}


def view_text(version: Version) -> str:
    return str(version.metadata[_QUERY])


def view_query(version: Version, enclosing: Sequence[str]) -> syntax.Expression:
    """`enclosing` has the names of the views whose queries are being bound."""
    if version.name in enclosing:
        raise QueryError(f"the view '{version.name}' refers to itself")
    if len(enclosing) >= MAX_DEPTH:
        raise QueryError(f"views are nested more than {MAX_DEPTH} deep; store one of them as an array or a table")
    return query_in(view_text(version), version.name)


def query_in(text: str, name: str) -> syntax.Expression:
    match parse(text):
        case [syntax.Query(source)]:
            return source
    raise QueryError(f"the view '{name}' does not hold one query")


class _NoFiles:
    def __init__(self, refusal: str) -> None:
        self._refusal = refusal

    def read(self, path: str, *_: Any) -> NoReturn:
        raise AccessError(f"{self._refusal} {path!r}; import it first")

    read_model = read

    def export(self, step: Any, path: str, options: Mapping[str, Any]) -> NoReturn:
        self.read(path)


@contextmanager
def without_files(engine: Engine, refusal: str = _THROUGH_A_SERVER) -> Iterator[None]:
    """Binding may read no file within this block. The error for one that tries is `refusal` and the path."""
    files, engine.files = engine.files, _NoFiles(refusal)
    try:
        yield
    finally:
        engine.files = files
