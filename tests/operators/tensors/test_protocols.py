"""Algorithms use only the tensor protocol, and every class of tensor gives what NumPy gives."""

import ast
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import arraydb_operators
from arraydb_operators.cp.model import CpModel
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.tensor import in_memory
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_operators.tensors.masked.find_holes import with_holes
from arraydb_operators.tensors.sparse.nonzeros import zeros
from arraydb_operators.tensors.sparse.tensor import SparseTensor
from arraydb_storage import BufferPool

PACKAGE = Path(arraydb_operators.__file__).parent
ALGORITHMS = [path for folder in ("cp", "tucker", "two_phase", "fitting") for path in (PACKAGE / folder).rglob("*.py")]
TYPE_TESTS = {"isinstance", "issubclass", "type", "hasattr", "getattr"}
PRIVATE_TO_ONE_KIND = {"__class__", "sharded", "shards", "marks", "marks_holes", "batches", "in_memory"}
MODULES_OF_ONE_KIND = ("tensors.sparse", "tensors.masked", "tensors.gpu", "cluster")


def questions_about_kinds(source):
    for node in ast.walk(ast.parse(source)):
        if (
            (isinstance(node, ast.Call) and getattr(node.func, "id", None) in TYPE_TESTS)
            or (isinstance(node, ast.Attribute) and node.attr in PRIVATE_TO_ONE_KIND)
            or (isinstance(node, ast.ImportFrom) and any(each in (node.module or "") for each in MODULES_OF_ONE_KIND))
            or isinstance(node, ast.MatchClass)
        ):
            yield ast.unparse(node)


def test_no_algorithm_asks_which_kind_of_tensor_it_has():
    assert len(ALGORITHMS) > 30
    assert [(path.name, each) for path in ALGORITHMS for each in questions_about_kinds(path.read_text())] == []


@pytest.mark.parametrize(
    "source", ["isinstance(x, A | B)", "x.sharded", "from ..tensors.sparse.tensor import A", "match x:\n case A(): 0"]
)
def test_the_scan_finds_such_questions(source):
    assert list(questions_about_kinds(source))


@pytest.mark.parametrize("kind", ["dense", "sparse", "dense with holes", "sparse with holes", "listed cells"])
def test_every_kind_agrees_with_numpy(kind):
    random, run = np.random.default_rng(0), Run(BufferPool(10**7).reserve())
    x = random.standard_normal((5, 6, 7)) * (random.random((5, 6, 7)) < 0.5)
    if "holes" in kind:
        x[random.random(x.shape) < 0.2] = np.nan
    known = x != 0 if kind == "listed cells" else ~np.isnan(x)
    model = CpModel(np.ones(2), [random.standard_normal((2, side)) for side in x.shape]).normalised()
    values, modelled = np.nan_to_num(x), np.einsum("r,ri,rj,rk->ijk", *model.arrays)
    residual = (values - modelled) * known
    with ExitStack() as held:
        tensor = in_memory(x)
        if "dense" not in kind:
            tensor = SparseTensor(held.enter_context(zeros(x.shape, x.dtype, run)))
            tensor.array.add((np.flatnonzero(x), x[x != 0]), run)
        if not known.all():
            tensor = held.enter_context(with_holes(tensor, run, empty_is_missing=kind == "listed cells"))

        assert (tensor.observed, tensor.missing) == (known.sum(), (~known).sum())
        assert tensor.observed_in_slices(1).tolist() == known.sum((0, 2)).tolist()
        assert tensor.mean(run) == pytest.approx(x[known].mean())
        assert tensor.squared_norm(run) == pytest.approx((values**2).sum())
        assert tensor.distance(model, run) == pytest.approx(np.linalg.norm(residual))
        with tensor.residual(model, run) as (terms, model_weight, squares):
            found = sum(each.to_numpy(run) for each in terms) + model_weight * modelled
        np.testing.assert_allclose(found, residual, atol=1e-12)
        assert squares == pytest.approx((residual**2).sum())

        tensor.contract((0, 2), model.factors, out := np.empty((2, 5, 7)), run)
        np.testing.assert_allclose(out, np.einsum("ijk,rj->rik", values, model.factors[1]), atol=1e-12)
        with tensor.ttm([(1, model.factors[1])], run) as product:
            np.testing.assert_allclose(product.to_numpy(run), out.swapaxes(0, 1), atol=1e-12)
        mttkrps = tensor.mttkrps(Node((0, 1, 2), children=(Node((0,), (1, 2)),)), model.factors, run)
        np.testing.assert_allclose(next(mttkrps)[1], np.einsum("rik,rk->ri", out, model.factors[2]), atol=1e-12)
        mttkrps.close()
        leading = np.linalg.svd(values.reshape(5, -1)).U[:, 0]
        assert abs(tensor.leading_basis(0, run, 1)[0] @ leading) == pytest.approx(1)
