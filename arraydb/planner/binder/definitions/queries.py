"""The note that a query leaves on its plan: its text, the values of its parameters, and the versions that it read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ....language import syntax
from ....runtime.engine import Engine
from ..names import Parameters
from ..parameters import parameter
from ..views import query_in
from .reads import Read
from .recording import Bound, Note, kept, noted, term_of


@dataclass(frozen=True)
class _Queried(Note):
    text: str
    source: syntax.Expression
    parameters: Parameters
    reads: Sequence[Read]
    keeps_init: bool = True

    def term(self, reads: list[Read]) -> Any:
        """A `?` counts from the start of the script, and the text is only a part of that, so its keys may differ."""
        reads += self.reads
        trees = query_in(self.text, "the query"), self.source
        keys = zip(*(_parameter_keys(each if self.keeps_init else without_init(each)) for each in trees), strict=True)
        values = {new: term_of(parameter(self.parameters, old), reads) for new, old in keys}
        return {"query": self.text, "parameters": list(map(list, values.items()))}

    def recorded(self) -> Mapping[str, Any]:
        return Note.recorded(replace(self, keeps_init=False))


class OuterCall(NamedTuple):
    call: syntax.Call
    named: tuple[syntax.Aliased, ...]
    """The queries of the WITH clauses around it, outermost first."""


def outer_call(source: syntax.Expression) -> OuterCall | None:
    """The operator whose result a query returns as it is."""
    named: tuple[syntax.Aliased, ...] = ()
    while isinstance(source, syntax.Select) and source.source is not None:
        named, source = (*named, *source.named), source.source
    return OuterCall(source, named) if isinstance(source, syntax.Call) else None


def without_init(source: syntax.Expression) -> Any:
    """The parts of a query that defines a model, apart from the model's `init`."""
    if (outer := outer_call(source)) is None:
        return source
    return outer.named, outer.call.arguments, {key: v for key, v in outer.call.options.items() if key != "init"}


def _parameter_keys(node: Any) -> Iterator[str | int]:
    nodes = [node]
    for each in nodes:
        nodes += syntax.children(each)
        if isinstance(each, syntax.Parameter):
            yield each.key


def noted_query(
    bind: Callable[[], Bound], text: str, source: syntax.Expression, parameters: Any, reads: list[Read], engine: Engine
) -> Bound:
    """Bind a query, which adds to `reads`, and note it on its plan."""
    if hasattr(parameters, "keys"):
        values: Parameters = {name: kept(parameters[name]) for name in parameters.keys()}
    else:
        values = list(map(kept, parameters))
    return noted(bind, lambda: _Queried(text, source, values, tuple(reads)), engine)
