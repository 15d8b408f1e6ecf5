"""The operators as Python functions. Their options are those of SQL.

The array may be stored, a query's result, a `.npy` path or in memory. Work runs under the settings of the first
argument's connection, or under the defaults if it has none.
"""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..planner.binder.operands import ReadAtOnce
from ..runtime.engine import Engine
from ..runtime.settings import Settings
from .array import Array
from .array_result import ArrayResult
from .model import Model
from .ranks import Ranks
from .result import TableResult


def _bind(name: str, arguments: Sequence[Any], options: dict[str, Any]) -> tuple[Engine, Any]:
    first = arguments[0]
    engine = first.engine if isinstance(first, Array | ArrayResult | Model) else Engine(Settings.of({}))
    if engine.closed and isinstance(first, Model):
        engine = Engine(engine.settings)
    if engine.apply_on_server:
        return engine, engine.apply_on_server(name, arguments, options)
    from ..planner.binder.operator_table import call_function  # Deferred for start-up time.

    return engine, call_function(name, arguments, options, engine)


def _fit(name: str, array: Any, options: dict[str, Any]) -> Model:
    is_plain = type(array) is np.ndarray and array.flags.forc and not array.dtype.names
    return Model(*_bind(name, [ReadAtOnce(array) if is_plain else array], options))


def family_function(name: str) -> Callable[..., Model]:
    """The package's `__getattr__`: the function for a family in the table that has none written out here."""
    # Python also asks here for special names and for submodules, which must not load the families at start-up.
    if name.isidentifier() and not name.startswith("_") and not find_spec(f"arraydb.{name}"):
        from ..models.families import FAMILIES  # Deferred for start-up time.

        if any(name in family.names for family in FAMILIES):
            return lambda array, **options: _fit(name, array, options)
    raise AttributeError(f"module 'arraydb' has no attribute '{name}'")


def cp(array: Any, rank: int | None = None, **options: Any) -> Model:
    """Fit a CP model.

    >>> cp([[1, 2], [2, 4]], rank=1).weights
    array([5.])
    """
    return _fit("cp", array, {"rank": rank, **options})


def parafac(array: Any, rank: int | None = None, **options: Any) -> Model:
    """Fit a CP model, under its other name.

    >>> parafac([[1, 2], [2, 4]], rank=1).kind
    'cp'
    """
    return _fit("parafac", array, {"rank": rank, **options})


def cp_ranks(array: Any, ranks: Sequence[int] | None = None, **options: Any) -> Ranks:
    """Fit CP at each rank, and tell how sound each is.

    >>> round(cp_ranks([[1, 2], [2, 4]], ranks=[1]).model(1).fit, 9)
    1.0
    """
    return Ranks(*_bind("cp_ranks", [array], {"ranks": ranks, **options}))


def tucker(array: Any, rank: int | Sequence[int] | None = None, **options: Any) -> Model:
    """Fit a Tucker model, of a given `rank` or within a relative `error`.

    >>> tucker([[1, 2], [2, 4]], error=0.01).ranks
    (1, 1)
    """
    return _fit("tucker", array, {"rank": rank, **options})


def pca(array: Any, rank: int | None = None, mode: Any = None, **options: Any) -> Model:
    """Find the principal components of the anomalies across `mode`, which is one dimension or a list of them.

    >>> pca([[1, 2], [3, 2], [5, 2]], rank=1, mode=0).scores.round(9).ravel().tolist()
    [-2.0, 0.0, 2.0]
    """
    return _fit("pca", array, {"rank": rank, "mode": mode, **options})


eof = pca


def tt(array: Any, rank: int | Sequence[int] | None = None, **options: Any) -> Model:
    """Fit a tensor train, of a given `rank` or within a relative `error`.

    >>> [core.shape for core in tt(np.ones((2, 3, 4)), error=0.01).cores]
    [(1, 2, 1), (1, 3, 1), (1, 4, 1)]
    """
    return _fit("tt", array, {"rank": rank, **options})


def parafac2(array: Any, rank: int | None = None, **options: Any) -> Model:
    """Fit a PARAFAC2 model, in which each slice `across` one mode has its own profiles along the `varying` one.

    >>> parafac2([[[1, 2], [0, 0]], [[0, 0], [2, 4]]], rank=1, across=0, varying=1).factors[1].round(9)[..., 0]
    array([[1., 0.],
           [0., 1.]])
    """
    return _fit("parafac2", array, {"rank": rank, **options})


def ttm(array: Any, matrix: Any, mode: Any = None, **options: Any) -> ArrayResult:
    """Multiply a mode by a J x I matrix, or each of a list of modes by its own.

    >>> ttm([[1, 2], [3, 4]], [[1, 1]], mode=0).to_numpy()
    array([[4., 6.]])
    """
    return ArrayResult(*_bind("ttm", [array, matrix], {"mode": mode, **options}))


def ttv(array: Any, vector: Any, mode: Any = None, **options: Any) -> ArrayResult:
    """Sum a mode against a vector, or each of a list of modes against its own.

    >>> ttv([[1, 2], [3, 4]], [1, 1], mode=1).to_numpy()
    array([3., 7.])
    """
    return ArrayResult(*_bind("ttv", [array, vector], {"mode": mode, **options}))


def mttkrp(array: Any, factors: Sequence[Any], mode: Any = None, **options: Any) -> ArrayResult:
    """A mode's unfolding times the Khatri-Rao product of the other modes' factors.

    >>> mttkrp([[1, 2], [3, 4]], [None, [[1], [1]]], mode=0).to_numpy().tolist()
    [[3.0], [7.0]]
    """
    return ArrayResult(*_bind("mttkrp", [array, factors], {"mode": mode, **options}))


def khatri_rao(matrices: Sequence[Any]) -> ArrayResult:
    """The column-wise Kronecker product; the last matrix's row runs fastest.

    >>> khatri_rao([[[1], [2]], [[1], [10]]])[:, 0]
    array([ 1., 10.,  2., 20.])
    """
    return ArrayResult(*_bind("khatri_rao", [matrices], {}))


def reconstruct(model: Model, **options: Any) -> ArrayResult:
    """The array that a model describes, computed only where it is read.

    >>> reconstruct(cp([[1, 2], [2, 4]], rank=1))[1]
    array([2., 4.])
    """
    return ArrayResult(*_bind("reconstruct", [model], options))


def center(array: Any, mode: Any = None) -> ArrayResult:
    """Subtract the mean across a mode, or across a list of them. Holes are passed over.

    >>> center([[1, 2], [3, 6]], mode=0).to_numpy().tolist()
    [[-1.0, -2.0], [1.0, 2.0]]
    """
    return ArrayResult(*_bind("center", [array], {"mode": mode}))


def scale(array: Any, mode: Any = None) -> ArrayResult:
    """Divide each slice within a mode by its root mean square.

    >>> scale([[1, 7], [0, 0]], mode=0).to_numpy().tolist()
    [[0.2, 1.4], [0.0, 0.0]]
    """
    return ArrayResult(*_bind("scale", [array], {"mode": mode}))


def interp(array: Any, mode: Any = None, at: Any = None, **options: Any) -> ArrayResult:
    """Interpolate onto the labels `at`, or onto those of the array `like`. With neither, fill the holes along a mode.

    >>> interp([0, 10, 30], mode=0, at=[0.5, 1.5]).to_numpy(), interp([1, np.nan, 3], mode=0).to_numpy()
    (array([ 5., 20.]), array([1., 2., 3.]))
    """
    return ArrayResult(*_bind("interp", [array], {"mode": mode, "at": at, **options}))


def loadings(model: Model, **options: Any) -> TableResult:
    """The factors in long form, as a table.

    >>> loadings(cp([[1, 2], [2, 4]], rank=1), original=True).columns
    ('dimension', 'coordinate', 'component', 'v')
    """
    return TableResult(*_bind("loadings", [model], options))


def residuals(model: Model, array: Any, **options: Any) -> ArrayResult:
    """The array less the model, in the array's units. With `project=True`, the samples are new and are scored first.

    >>> residuals(cp([[1, 2], [2, 4]], rank=1), [[1, 2], [2, 7]])[1, 1].round(9).item()
    3.0
    """
    return ArrayResult(*_bind("residuals", [model, array], options))


def scores(model: Model, array: Any = None, mode: Any = None, **options: Any) -> ArrayResult:
    """How much of each component there is in new samples or, without an array, in the model's own.

    >>> scores(cp([[3, 4], [6, 8]], rank=1), [[9, 12]], mode=0).to_numpy()
    array([[15.]])
    """
    return ArrayResult(*_bind("scores", [model] if array is None else [model, array], {"mode": mode, **options}))


def outliers(model: Model, array: Any, mode: Any = None, **options: Any) -> ArrayResult:
    """Each sample's `leverage` on the model, its `residual` sum of squares, and a limit for each.

    >>> outliers(cp([[1, 2], [2, 4]], rank=1), [[1, 2], [2, 4]], mode=0).to_numpy()["leverage"]
    array([0.2, 0.8])
    """
    return ArrayResult(*_bind("outliers", [model, array], {"mode": mode, **options}))


def match(first: Model, second: Model, modes: Any = None) -> TableResult:
    """Pair the components of two CP models, and tell how alike each pair is.

    >>> match(cp([[1, 2], [2, 4]], rank=1), cp([[3, 6]], rank=1), modes=[1]).to_numpy()["congruence"]
    array([1.])
    """
    return TableResult(*_bind("match", [first, second], {"modes": modes}))


def split_half(array: Any, rank: int | None = None, mode: Any = None, **options: Any) -> TableResult:
    """Fit CP to two halves of the slices of a mode, and `match` the two over the other modes.

    >>> split_half([[1, 2], [2, 4]], rank=1, mode=0).to_numpy()["congruence"]
    array([1.])
    """
    return TableResult(*_bind("split_half", [array], {"rank": rank, "mode": mode, **options}))


def jackknife(model: Model, array: Any, mode: Any = None, **options: Any) -> TableResult:
    """A CP model's loadings with standard errors and intervals, from refits that each leave out a sample.

    >>> jackknife(cp(x := [[1, 2], [2, 4], [3, 6.1]], rank=1), x, mode=0).columns[-3:]
    ('se', 'low', 'high')
    """
    return TableResult(*_bind("jackknife", [model, array], {"mode": mode, **options}))
