"""Noting how a plan was made, in case a model is fitted to it.

Every query and every call of a Python function leaves such a note on its plan, so taking one must cost little. It
becomes JSON only when a model is fitted.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arraydb_storage import NotFoundError

from ....language import syntax
from ....runtime.engine import Engine
from ...logical.fitting.models import ModelPlan
from ...logical.plans import Step
from ...logical.scans import Scan
from ..names import Parameters
from ..operands import ReadAtOnce, as_step
from ..parameters import parameter
from .reads import Read

Bound = TypeVar("Bound", bound=Step)
MOST_BYTES = 1 << 19
"""The most that a definition may take as JSON, since it is read whenever models are listed."""
_MOST_VALUES = 1 << 15
_PLAIN = frozenset([type(None), bool, int, float, str])


class _Note:
    """It implements `Definition`."""

    def term(self, reads: list[Read]) -> Any:
        """Return the JSON term, and add the versions that it read to `reads`."""
        raise NotImplementedError

    def recorded(self) -> Mapping[str, Any]:
        from .values import NotKeptError  # Deferred for start-up time.

        reads: list[Read] = []
        try:
            return definition_of(self.term(reads), reads)
        except NotKeptError as error:
            return {"obstacle": str(error)}


def definition_of(term: Any, reads: Iterable[Read]) -> Mapping[str, Any]:
    definition = {"term": term, "reads": [list(each) for each in dict.fromkeys(reads)]}
    if not definition["reads"]:
        return {"obstacle": "an array in memory"}
    return definition if len(json.dumps(definition)) <= MOST_BYTES else {"obstacle": "large values in memory"}


@dataclass(frozen=True)
class _Outside(_Note):
    """Something that the database does not keep."""

    what: str

    def term(self, reads: list[Read]) -> Any:
        from .values import NotKeptError  # Deferred for start-up time.

        raise NotKeptError(self.what)

    def recorded(self) -> Mapping[str, Any]:
        return {"obstacle": self.what}


IN_MEMORY, IN_A_FILE = _Outside("an array in memory"), _Outside("a file")


@dataclass(frozen=True)
class _Stored(_Note):
    read: Read

    def term(self, reads: list[Read]) -> Any:
        reads.append(self.read)
        return {"stored": self.read.name}


@dataclass(frozen=True)
class _Applied(_Note):
    operator: str
    arguments: Sequence[Any]
    options: Mapping[str, Any]

    def term(self, reads: list[Read]) -> Any:
        return {
            "operator": self.operator,
            "arguments": [_term(each, reads) for each in self.arguments],
            "options": {name: _term(each, reads) for name, each in self.options.items()},
        }

    def recorded(self) -> Mapping[str, Any]:
        """A refresh starts from the model itself, so the model's own `init` is left out."""
        options = {name: each for name, each in self.options.items() if name != "init"}
        return _Note.recorded(replace(self, options=options))


@dataclass(frozen=True)
class _Queried(_Note):
    text: str
    source: syntax.Expression
    parameters: Parameters
    reads: Sequence[Read]
    keeps_init: bool = True

    def term(self, reads: list[Read]) -> Any:
        """A `?` counts from the start of the script, and the text is only a part of that, so its keys may differ."""
        from ..views import query_in  # The Python functions need no parser, which is slow to import.

        reads += self.reads
        trees = query_in(self.text, "the query"), self.source
        keys = zip(*(_parameter_keys(each if self.keeps_init else without_init(each)) for each in trees), strict=True)
        values = {new: _term(parameter(self.parameters, old), reads) for new, old in keys}
        return {"query": self.text, "parameters": list(map(list, values.items()))}

    def recorded(self) -> Mapping[str, Any]:
        return _Note.recorded(replace(self, keeps_init=False))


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


def _term(value: Any, reads: list[Read]) -> Any:
    from .values import encoded  # Deferred for start-up time.

    return value.term(reads) if isinstance(value, _Note) else encoded(value, lambda each: _term(each, reads))


def _kept(value: Any) -> Any:
    """The value as it is now, without holding on to a plan or to much of the caller's memory."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, list | tuple | set | range) and not hasattr(value, "__arraydb_plan__"):
        return IN_MEMORY if len(value) > _MOST_VALUES else (tuple if type(value) is tuple else list)(map(_kept, value))
    if isinstance(value, np.ndarray):
        return IN_MEMORY if value.size > _MOST_VALUES else value.copy()
    if type(value) is dict:
        return {key: _kept(each) for key, each in value.items()}
    try:
        step = as_step(value) if hasattr(type(value), "__arraydb_plan__") else value
    except NotFoundError:  # An array that has been dropped is an error only where a statement uses it.
        return IN_MEMORY
    if isinstance(step, Scan) and not step.definition:  # Only an `Array` gives a scan without a query.
        return _Stored(Read.of(step.snapshot.version))
    if isinstance(step, Step):
        return step.definition or IN_MEMORY
    if hasattr(value, "__fspath__"):
        return IN_A_FILE
    return IN_MEMORY if hasattr(value, "shape") and not isinstance(value, np.generic) else value


def noted_call(
    bind: Callable[[], Bound], operator: str, arguments: Sequence[Any], options: Mapping[str, Any], engine: Engine
) -> Bound:
    """Bind a Python function, and note the call on its plan.

    The operands are noted first. If an array changes in between, a model then seems behind, and never falsely current.
    """
    if isinstance(arguments[0], np.ndarray | ReadAtOnce):
        return _noted(bind, lambda: IN_MEMORY, engine)
    given = {name: _kept(each) for name, each in options.items() if each is not None}
    note = _Applied(operator, list(map(_kept, arguments)), given)
    return _noted(bind, lambda: note, engine)


def noted_query(
    bind: Callable[[], Bound], text: str, source: syntax.Expression, parameters: Any, reads: list[Read], engine: Engine
) -> Bound:
    """Bind a query, which adds to `reads`, and note it on its plan."""
    if hasattr(parameters, "keys"):
        kept: Parameters = {name: _kept(parameters[name]) for name in parameters.keys()}
    else:
        kept = list(map(_kept, parameters))
    return _noted(bind, lambda: _Queried(text, source, kept, tuple(reads)), engine)


def _noted(bind: Callable[[], Bound], note: Callable[[], _Note], engine: Engine) -> Bound:
    """A plan that was passed in may have a note already, and a model that exists has one in its record."""
    files_read, step = engine.files_read, bind()
    if step.definition is None and (not isinstance(step, ModelPlan) or step.is_fit):
        step.derive(definition=note() if engine.files_read == files_read else IN_A_FILE)
    return step
