"""The nodes of tensor products and linear algebra: TTM, TTV, MTTKRP, the Khatri-Rao product, `gemm` and `gesvd`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from arraydb_operators.arrays.chunked import Modes, float_type, other_modes, replaced
from arraydb_operators.relational.cell_array import Outline
from arraydb_storage import Dimension, Labels, Schema
from arraydb_storage.schema.values import Values

from ...schemas import COMPONENT, derived_schema, plan_schema
from .plans import Plan, is_mostly_empty, node

_LABELLED_ROWS = 1 << 22
"""Labels lie in memory, so a longer Khatri-Rao product has none."""


@dataclass(frozen=True)
class Operand:
    """What a mode is multiplied by: a matrix, or a vector, which drops the mode."""

    plan: Plan
    transposed: bool = False

    @property
    def drops(self) -> bool:
        return len(self.plan.shape) == 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape as J x I, where I is the length of the mode."""
        return (1, *self.plan.shape) if self.drops else self.plan.shape[:: -1 if self.transposed else 1]

    @property
    def labels(self) -> tuple[Labels, ...]:
        """The labels of a matrix's J rows."""
        return self.plan.schema.dimensions[self.transposed].labels


@node
class Multiply(Plan):
    """A chain of TTMs and TTVs on different modes."""

    source: Plan
    operands: Mapping[int, Operand]
    name: str = field(compare=False)
    replaced_schema: Schema | None = None
    """A rule passes the schema of the plan that it replaces, so that the type and the empty cells stay the same."""

    def __post_init__(self) -> None:
        source, plans = self.source, [operand.plan for operand in self.operands.values()]
        population, width = source.outline.population, prod(self.rows.values())
        fibres = prod(side for mode, side in enumerate(source.shape) if mode not in self.operands)
        if (schema := self.replaced_schema) is None:
            schema = self.schema_in(float_type(source.dtype, *(plan.dtype for plan in plans)))
            mostly_zero = width and is_mostly_empty(source) and source.attribute.default == 0
            if mostly_zero and Outline((fibres,), [], [], population, False).sparse:
                schema = plan_schema(schema.dimensions, [replace(schema.attributes[0], default=0)], population * width)
        self.derive(inputs=[source, *plans], schema=schema)
        if self.has_sparse_result:
            present = min(fibres, population) * width
            self.derive(outline=Outline(self.shape, [schema.attributes[0].type], [False], present, False))

    @property
    def rows(self) -> dict[int, int]:
        """The length that each multiplied mode comes to have."""
        return {mode: operand.shape[0] for mode, operand in self.operands.items()}

    @property
    def kept(self) -> Modes:
        """The source's modes that the result still has."""
        return other_modes(len(self.source.shape), [mode for mode, each in self.operands.items() if each.drops])

    @property
    def has_sparse_result(self) -> bool:
        """Whether the result's zeros are empty cells."""
        return self.schema.attributes[0].default == 0 and bool(self.shape) and bool(self.schema.cells)

    def schema_in(self, dtype: DTypeLike) -> Schema:
        """Return the schema of a result without empty cells. A multiplied mode has the labels of its matrix's rows."""
        dimensions = list(self.source.schema.dimensions)
        for mode, operand in self.operands.items():
            if not operand.drops:
                dimensions[mode] = Dimension(dimensions[mode].name, operand.shape[0], labels=operand.labels)
        return derived_schema([dimensions[mode] for mode in self.kept], dtype, self.source.attribute.name)


@node
class Mttkrp(Plan):
    """The unfolding of one mode, times the Khatri-Rao product of the other modes' factors."""

    source: Plan
    factors: Mapping[int, Plan]
    mode: int

    def __post_init__(self) -> None:
        source, factors = self.source, self.factors.values()
        dtype = float_type(source.dtype, *(factor.dtype for factor in factors))
        schema = derived_schema([source.schema.dimensions[self.mode], components(factors)], dtype)
        self.derive(inputs=[source, *factors], name=f"MTTKRP({source.name})", schema=schema)


def components(matrices: Iterable[Plan]) -> Dimension:
    """Return the matrices' columns, with the labels of the first matrix that has any."""
    columns = [each.schema.dimensions[1] for each in matrices]
    return replace(next((each for each in columns if each.labels), columns[0]), name=COMPONENT)


@node
class KhatriRaoProduct(Plan):
    """The column-wise Kronecker product of matrices."""

    matrices: Sequence[Plan]

    name = "KHATRI_RAO(...)"

    def __post_init__(self) -> None:
        dtype = float_type(*(matrix.dtype for matrix in self.matrices))
        self.derive(inputs=self.matrices, schema=derived_schema([self._rows(), components(self.matrices)], dtype))

    def _rows(self) -> Dimension:
        """Each matrix's labels become further labels of the product's rows, under the name of their own dimension."""
        sides, labels = [matrix.shape[0] for matrix in self.matrices], []
        for at, matrix in enumerate(self.matrices if prod(sides) <= _LABELLED_ROWS else ()):
            rows = matrix.schema.dimensions[0]
            for each in rows.labels:
                places = np.tile(np.repeat(np.arange(rows.length), prod(sides[at + 1 :])), prod(sides[:at]))
                labels.append(replace(each.take(places), name=each.name or rows.name))
        return Dimension("row", prod(sides), labels=tuple(labels))


@node
class ReorderedOperand(Plan):
    """An array that fits in memory, with the positions of one axis in another order."""

    source: Plan
    axis: int
    order: Values

    def __post_init__(self) -> None:
        source, dimensions = self.source, self.source.schema.dimensions
        moved = replaced(dimensions, self.axis, dimensions[self.axis].take(self.order))
        schema = derived_schema(moved, source.dtype, source.attribute.name)
        schema = replace(schema, attributes=(replace(schema.attributes[0], metadata=source.attribute.metadata),))
        self.derive(inputs=[source], name=source.name, schema=schema)


@node
class BlockProduct(Plan):
    """The product of two matrices, neither of which need fit in memory."""

    left: Plan
    right: Plan

    def __post_init__(self) -> None:
        left, right = self.left, self.right
        self.derive(inputs=[left, right], name=left.name, schema=Schema.of((left.shape[0], right.shape[1])))


def is_mostly_zero(plan: Plan) -> bool:
    return plan.outline.sparse and plan.attribute.default == 0


@node
class WeightedSum(Plan):
    """A sum of tensors of one shape, each times a weight. An empty cell counts as its default."""

    terms: Sequence[tuple[float, Plan]]

    def __post_init__(self) -> None:
        plans = [plan for _, plan in self.terms]
        self.derive(inputs=plans, name=plans[0].name, schema=Schema.of(plans[0].shape))


@node
class SingularFactor(Plan):
    """One factor of the thin singular value decomposition of a tall matrix: "left", "values" or "right"."""

    tall: Plan
    factor: str

    def __post_init__(self) -> None:
        (rows, columns), rank = self.tall.schema.dimensions, Dimension(COMPONENT, self.tall.shape[1])
        dimensions = {"left": [rows, rank], "values": [rank], "right": [rank, columns]}[self.factor]
        self.derive(inputs=[self.tall], name=self.tall.name, schema=derived_schema(dimensions, np.float64))
