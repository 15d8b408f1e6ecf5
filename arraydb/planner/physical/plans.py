"""From a logical node to its physical plan, which makes the choices for that node, runs it and explains it.

`physical(node)` makes the plan once and keeps it, so EXPLAIN shows the very object that runs. The plan for a node in
`logical/x.py` is the class in `physical/x.py` that is marked with `@runs`; see `logical/plans.py` for an example.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Generic, TypeVar, overload

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.materialise import load
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..logical.plans import CellOperation, Plan, Relation, RowOperation, Step, TablePlan
from .cluster_choice import Work, pays, query_work

AnyNode = TypeVar("AnyNode", bound=Step)
ArrayNode = TypeVar("ArrayNode", bound=Plan)
TableNode = TypeVar("TableNode", bound=TablePlan)
PlanClass = TypeVar("PlanClass", bound=type)

_PLAN_CLASSES: dict[type, type] = {}


class PhysicalPlan(ABC, Generic[AnyNode]):
    """How one node is computed. A subclass makes its choices in `__init__`, which reads no data."""

    def __init__(self, node: AnyNode) -> None:
        self.node = node

    @abstractmethod
    def explain(self) -> list[str]:
        """Return a heading, then any details."""

    @abstractmethod
    def exhaust(self, run: Run) -> None:
        """Compute the result and discard it, for the measurements or the side effect."""

    def work(self, run: Run) -> Work | None:
        """Return the work that a cluster could take over."""
        return None

    def goes_to_cluster(self, run: Run) -> bool:
        return bool(run.cluster and (work := self.work(run)) and pays(work, self.node.folders, run))


class PhysicalArray(PhysicalPlan[ArrayNode]):
    """A subclass gives the array as a tensor, in `open`, or as `cells`. Each follows from the other."""

    paged = False
    """Whether the tensor is read through the buffer pool, in the chunks of `lent_chunks`."""
    fortran = False
    """Whether the tensor lies in memory in column-major order."""

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        """Give the array's one attribute, with empty cells as the default and NULL as NaN."""
        attribute = self.node.attribute
        with self.cells(run) as array:
            yield AttributeArray(array, attribute.default)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self.open(run) as tensor:
            yield Cells(tensor)

    @contextmanager
    def values(self, run: Run, purpose: str) -> Iterator[Values]:
        """Give the whole tensor in memory, inside the memory limit."""
        with self.open(run) as array, load(array, run, purpose) as values:
            yield values

    def exhaust(self, run: Run) -> None:
        with self.cells(run) as array:
            array.scan(run, range(len(array.types)), lambda block: None, stage="Computing")

    def lent_chunks(self, cells: int) -> Shape:
        """Return the shape of the pieces in which the tensor is read, if none may have more than so many cells."""
        return self.node.schema.grid.refine(cells).largest


class PhysicalTable(PhysicalPlan[TableNode]):
    @abstractmethod
    def open(self, run: Run) -> AbstractContextManager[Table]: ...

    def exhaust(self, run: Run) -> None:
        with self.open(run) as table:
            for _ in table.batches(range(len(self.node.columns)), run):
                run.check()


def runs(node_class: type[Step]) -> Callable[[PlanClass], PlanClass]:
    """Mark a class as the physical plan for a class of node and its subclasses."""

    def register(plan_class: PlanClass) -> PlanClass:
        _PLAN_CLASSES[node_class] = plan_class
        return plan_class

    return register


@overload
def physical(node: Plan) -> PhysicalArray[Plan]: ...
@overload
def physical(node: TablePlan) -> PhysicalTable[TablePlan]: ...
@overload
def physical(node: Step) -> PhysicalPlan[Step]: ...
def physical(node: Step) -> Any:
    """Return the one physical plan of a node."""
    if (plan := vars(node).get("_physical")) is not None:
        return plan
    if isinstance(node, SelfRunning):
        return node
    # The plan gets a copy of the node. A reference cycle would keep snapshots open until the garbage collector ran.
    twin = object.__new__(type(node))
    vars(twin).update(vars(node))
    return vars(node).setdefault("_physical", _plan_class(node.__class__)(twin))


@cache
def _plan_class(node_class: type) -> type:
    for base in node_class.__mro__:
        module = base.__module__.replace(".planner.logical.", ".planner.physical.")
        if module != base.__module__ and find_spec(module):
            import_module(module)  # Not before a node needs it, to keep start-up quick.
        if base in _PLAN_CLASSES:
            return _PLAN_CLASSES[base]
    raise TypeError(f"no physical plan runs {node_class.__name__}")


def opened(relation: Relation, run: Run) -> AbstractContextManager[Any]:
    """Open an array as cells, or a table."""
    return physical(relation).cells(run) if isinstance(relation, Plan) else physical(relation).open(run)


@runs(CellOperation)
class CellOperationPlan(PhysicalArray[CellOperation]):
    """Runs the node's operator here, or on a cluster's workers where that is predicted to be quicker."""

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        node = self.node
        with ExitStack() as held:
            inputs = [held.enter_context(physical(each).cells(run)) for each in node.sources()]
            if run.cluster is None or node.folders is None:
                yield node.operator(*inputs)
                return
            from arraydb_operators.cluster.distributed_scan import DistributedScan, distributed_scan

            # The workers take a whole chain of operations at once, so only its last link decides.
            array = node.operator(*(each.local if isinstance(each, DistributedScan) else each for each in inputs))
            yield held.enter_context(
                distributed_scan(array, lambda nbytes: pays(query_work(array, nbytes), node.folders, run), run)
            )

    def work(self, run: Run) -> Work | None:
        from arraydb_operators.cluster.distributed_scan import stored_bytes  # It needs the cluster extra.

        outline = self.node.outline
        if outline.sparse or "text" in outline.types or not self.node.can_be_distributed or self.node.folders is None:
            return None
        return query_work(outline, stored_bytes(outline, run))

    def explain(self) -> list[str]:
        return [self.node.describe()]


@runs(RowOperation)
class RowOperationPlan(PhysicalTable[RowOperation]):
    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        with ExitStack() as held:
            yield self.node.operator(*[held.enter_context(opened(each, run)) for each in self.node.sources()])

    def explain(self) -> list[str]:
        return [self.node.describe()]


class SelfRunning(PhysicalPlan[Any], Step):
    """A node that is its own physical plan, because it is a live object and not data, like a proxy for a server's."""

    @property
    def node(self) -> Any:
        return self

    @property
    def signature(self) -> str | None:
        """What decides the result besides the inputs, or `None` if no short text does."""
        return self.explain()[0] if self.inputs else None

    def defining_values(self) -> Sequence[Any] | None:
        return None if self.signature is None else [self.signature, *self.inputs]


class SelfRunningArray(SelfRunning, PhysicalArray[Any], Plan):
    pass


class SelfRunningTable(SelfRunning, PhysicalTable[Any], TablePlan):
    @property
    def signature(self) -> None:
        return None
