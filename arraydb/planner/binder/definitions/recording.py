"""Noting how a plan was made, in case a model is fitted to it.

Every query and every call of a Python function leaves such a note on its plan, so taking one must cost little. It
becomes JSON only when a model is fitted.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from arraydb_storage import NotFoundError

from ....runtime.engine import Engine
from ...logical.fitting.models import ModelPlan
from ...logical.plans import Step
from ...logical.scans import Scan
from ..operands import ReadAtOnce, as_step
from .reads import Read

Bound = TypeVar("Bound", bound=Step)
MOST_BYTES = 1 << 19
"""The most that a definition may take as JSON, since it is read whenever models are listed."""
_MOST_VALUES = 1 << 15
_PLAIN = frozenset([type(None), bool, int, float, str])


class Note:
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
class _Outside(Note):
    """Something that the database does not keep."""

    what: str

    def term(self, reads: list[Read]) -> Any:
        from .values import NotKeptError  # Deferred for start-up time.

        raise NotKeptError(self.what)

    def recorded(self) -> Mapping[str, Any]:
        return {"obstacle": self.what}


IN_MEMORY, IN_A_FILE = _Outside("an array in memory"), _Outside("a file")


@dataclass(frozen=True)
class _Stored(Note):
    read: Read

    def term(self, reads: list[Read]) -> Any:
        reads.append(self.read)
        return {"stored": self.read.name}


@dataclass(frozen=True)
class _Applied(Note):
    operator: str
    arguments: Sequence[Any]
    options: Mapping[str, Any]

    def term(self, reads: list[Read]) -> Any:
        return {
            "operator": self.operator,
            "arguments": [term_of(each, reads) for each in self.arguments],
            "options": {name: term_of(each, reads) for name, each in self.options.items()},
        }

    def recorded(self) -> Mapping[str, Any]:
        """A refresh starts from the model itself, so the model's own `init` is left out."""
        options = {name: each for name, each in self.options.items() if name != "init"}
        return Note.recorded(replace(self, options=options))


def term_of(value: Any, reads: list[Read]) -> Any:
    from .values import encoded  # Deferred for start-up time.

    return value.term(reads) if isinstance(value, Note) else encoded(value, lambda each: term_of(each, reads))


def kept(value: Any) -> Any:
    """The value as it is now, without holding on to a plan or to much of the caller's memory."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, list | tuple | set | range) and not hasattr(value, "__arraydb_plan__"):
        return IN_MEMORY if len(value) > _MOST_VALUES else (tuple if type(value) is tuple else list)(map(kept, value))
    if isinstance(value, np.ndarray):
        return IN_MEMORY if value.size > _MOST_VALUES else value.copy()
    if type(value) is dict:
        return {key: kept(each) for key, each in value.items()}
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
        return noted(bind, lambda: IN_MEMORY, engine)
    given = {name: kept(each) for name, each in options.items() if each is not None}
    note = _Applied(operator, list(map(kept, arguments)), given)
    return noted(bind, lambda: note, engine)


def noted(bind: Callable[[], Bound], note: Callable[[], Note], engine: Engine) -> Bound:
    """A plan that was passed in may have a note already, and a model that exists has one in its record."""
    files_read, step = engine.files_read, bind()
    if step.definition is None and (not isinstance(step, ModelPlan) or step.is_fit):
        step.derive(definition=note() if engine.files_read == files_read else IN_A_FILE)
    return step
