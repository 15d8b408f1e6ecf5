"""The table of operators. SQL and the Python functions both bind through it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from arraydb_storage import Error, QueryError

from ..engine import Engine
from ..options import NoOptions, read_options
from . import match, preprocessing, products, residuals
from .cp import CpOptions, bind_cp
from .cp_ranks import RanksOptions, bind_cp_ranks
from .loadings import LoadingsOptions, bind_loadings
from .plans import Step
from .reconstruct import ReconstructOptions, bind_reconstruct
from .sources import resolved
from .tucker import TuckerOptions, bind_tucker


@dataclass(frozen=True)
class Operator:
    arguments: tuple[str, ...]
    options: type
    bind: Callable[..., Step]
    """Takes the settings, the options and then the arguments."""


OPERATORS = {
    "ttm": Operator(("array", "matrix"), products.TtmOptions, products.bind_ttm),
    "ttv": Operator(("array", "vector"), products.TtvOptions, products.bind_ttv),
    "mttkrp": Operator(("array", "factors"), products.MttkrpOptions, products.bind_mttkrp),
    "khatri_rao": Operator(("matrices",), NoOptions, products.bind_khatri_rao),
    "cp": Operator(("array",), CpOptions, bind_cp),
    "cp_ranks": Operator(("array",), RanksOptions, bind_cp_ranks),
    "tucker": Operator(("array",), TuckerOptions, bind_tucker),
    "reconstruct": Operator(("model",), ReconstructOptions, bind_reconstruct),
    "center": Operator(("array",), preprocessing.CenterOptions, preprocessing.bind_center),
    "scale": Operator(("array",), preprocessing.ScaleOptions, preprocessing.bind_scale),
    "loadings": Operator(("model",), LoadingsOptions, bind_loadings),
    "residuals": Operator(("model", "array"), NoOptions, residuals.bind_residuals),
    "outliers": Operator(("model", "array"), residuals.OutliersOptions, residuals.bind_outliers),
    "match": Operator(("model", "model"), match.MatchOptions, match.bind_match),
    "split_half": Operator(("array",), match.SplitHalfOptions, match.bind_split_half),
}


@contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Start the message of any error with `culprit`."""
    try:
        yield
    except Error as error:
        error.args = (f"{culprit}: {error}",)
        raise


def apply(name: str, arguments: Sequence[Any], options: Mapping[str, Any], engine: Engine) -> Step:
    operator = OPERATORS[name]
    with blame(name.upper()):
        if len(arguments) != len(operator.arguments):
            usage = f"{name.upper()}({', '.join(operator.arguments)}, option => value, ...)"
            raise QueryError(f"it takes {len(operator.arguments)} argument(s), not {len(arguments)}: {usage}")
        options = {
            key: resolved(v, engine) if key == "init" and isinstance(v, list | tuple) else v
            for key, v in options.items()
        }
        return operator.bind(
            engine.settings, read_options(operator.options, options), *(resolved(each, engine) for each in arguments)
        )
