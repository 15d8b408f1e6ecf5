"""The base class of nodes whose result is a model, the nodes for an existing model, and the node for one part."""

from collections.abc import Mapping, Sequence
from typing import Any

from arraydb_storage import NotFoundError, Snapshot
from arraydb_storage.errors import suggest

from ....models.family import ModelOutline, ModelValue
from ....models.stored_outline import outline_of_parts, outline_of_value
from ....modes import matching
from ..plans import Plan, Step, TablePlan, node
from ..scans import Scan


class ModelPlan(Step):
    """A node whose result is a model."""

    outline: ModelOutline
    stored = False
    is_fit = False
    """Whether the plan fits the model. A model that exists already has its definition in its record."""

    def part(self, name: str) -> Plan:
        return ModelPart(self, self._part_name(name, self.outline.schemas()))

    def _part_name(self, name: str, parts: Mapping[str, Any]) -> str:
        if not (found := matching(name, parts)):
            raise NotFoundError(f"{self.name} has no part '{name}'{suggest(name, parts)}")
        return found[0]


class TableOfFits(TablePlan):
    """A node whose result is a table about several fits, and the models behind it, which its picture shows."""

    defines_models = False
    """Whether the models share the definition of the table, to which each adds its own rank."""


@node
class StoredModel(ModelPlan):
    snapshot: Snapshot

    stored = True

    def __post_init__(self) -> None:
        version = self.snapshot.version
        self.derive(name=version.name, outline=outline_of_parts(version.name, version.parts, version.metadata))

    def part(self, name: str) -> Plan:
        return Scan(self.snapshot, self._part_name(name, self.snapshot.version.parts))

    def defining_values(self) -> Sequence[Any]:
        return [f"{self.snapshot.version.identity}@{self.snapshot.version.number}:{self.snapshot.version.segment}"]


@node
class GivenModel(ModelPlan):
    """A model in memory."""

    value: ModelValue

    name = "the model"

    def __post_init__(self) -> None:
        self.derive(outline=outline_of_value(self.name, self.value))

    def defining_values(self) -> None:
        return None


@node
class ModelPart(Plan):
    model: ModelPlan
    part: str

    def __post_init__(self) -> None:
        schema = self.model.outline.schemas()[self.part]
        self.derive(inputs=[self.model], name=f"{self.model.name}.{self.part}", schema=schema)
