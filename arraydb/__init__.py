"""An array database with out-of-core CP and Tucker decompositions built in.

>>> import arraydb, numpy as np
>>> db = arraydb.connect()
>>> db["x"] = np.ones((4, 5, 6))
>>> round(arraydb.cp(db["x"], rank=1).fit, 9)
1.0
"""

from arraydb_storage import (
    AccessError,
    CancelledError,
    ConflictError,
    ConnectionLostError,
    CorruptionError,
    DataError,
    Error,
    InputOutputError,
    LimitError,
    NotFoundError,
    PositionError,
    QueryError,
)

from . import planner
from .api.array import Array
from .api.array_result import ArrayResult
from .api.connection import Connection
from .api.functions import (
    center,
    cp,
    cp_ranks,
    eof,
    interp,
    jackknife,
    khatri_rao,
    loadings,
    match,
    mttkrp,
    outliers,
    parafac,
    parafac2,
    pca,
    reconstruct,
    residuals,
    scale,
    scores,
    split_half,
    tt,
    ttm,
    ttv,
    tucker,
)
from .api.functions import family_function as __getattr__  # noqa: F401
from .api.model import Model, as_model
from .api.result import Result
from .connecting import connect

__all__ = [
    "AccessError", "Array", "ArrayResult", "CancelledError", "ConflictError", "Connection", "ConnectionLostError",
    "CorruptionError", "DataError", "Error", "InputOutputError", "LimitError", "Model", "NotFoundError",
    "PositionError", "QueryError", "Result", "as_model", "center", "connect", "cp", "cp_ranks", "eof",
    "interp", "jackknife", "khatri_rao", "loadings", "match", "mttkrp", "outliers", "parafac", "parafac2", "pca",
    "planner", "reconstruct", "residuals", "scale", "scores", "split_half", "tt", "ttm", "ttv", "tucker",
]  # fmt: skip
