"""The table of operators. SQL and the Python functions both bind through it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from arraydb_storage import QueryError

from ...models.cp.match import MatchOptions, SplitHalfOptions
from ...models.cp.ranks import RanksOptions
from ...models.families import FAMILIES
from ...models.family import Family
from ...options import NoOptions, read_options
from ...runtime.engine import Engine
from ..logical.plans import Step
from .definitions.recording import noted_call
from .error_context import blame
from .sources import resolved
from .tensor_operators import interpolation, models, preprocessing, products, samples, validation


@dataclass(frozen=True)
class Operator:
    arguments: tuple[str, ...]
    options: type
    bind: Callable[..., Step]
    """Takes the settings, the options and then the arguments."""
    meaning: str
    example: str
    complete: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict
    """Adds the options that follow from others, before they are checked."""
    optional: int = 0
    """How many of the last arguments may be left out."""


@cache
def _fit_operator(family: Family[Any, Any], name: str) -> Operator:
    bind, complete = partial(models.bind_fit, family), partial(models.with_given_start, family)
    example = family.example.replace(f"{family.name.upper()}(", f"{name.upper()}(")
    return Operator(("array",), family.options, bind, family.meaning, example, complete)


class _OperatorTable(Mapping[str, Operator]):
    """An operator for each entry of `FAMILIES`, and then all the others."""

    def __getitem__(self, name: str) -> Operator:
        return next((_fit_operator(each, name) for each in FAMILIES if name in each.names), None) or _OTHERS[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*(name for family in FAMILIES for name in family.names), *_OTHERS])

    def __len__(self) -> int:
        return sum(1 for _ in self)


OPERATORS = _OperatorTable()
_OTHERS = {
    "ttm": Operator(
        ("array", "matrix"),
        products.TtmOptions,
        products.bind_ttm,
        "Multiply a mode by a J x I matrix, or several modes by a list of them.",
        "TTM(x, [[1, 1, 0, 0], [0, 0, 1, 1]], mode => 'j');",
    ),
    "ttv": Operator(
        ("array", "vector"),
        products.TtvOptions,
        products.bind_ttv,
        "Multiply a mode by a vector, which removes it, or several modes by a list of them.",
        "TTV(x, [1, 0, 0, -1], mode => 'j');",
    ),
    "mttkrp": Operator(
        ("array", "factors"),
        products.MttkrpOptions,
        products.bind_mttkrp,
        "An unfolding times the Khatri-Rao product of the other modes' I x R matrices.",
        "MTTKRP(x, [NULL, m.factor_j, m.factor_time], mode => 'i');",
    ),
    "khatri_rao": Operator(
        ("matrices",),
        NoOptions,
        products.bind_khatri_rao,
        "The column-wise Kronecker product of a list of matrices.",
        "KHATRI_RAO([m.factor_i, m.factor_j]);",
    ),
    "cp_ranks": Operator(
        ("array",),
        RanksOptions,
        validation.bind_cp_ranks,
        "Fit CP at several ranks, and measure each to help choose one.",
        "CP_RANKS(x, ranks => [1, 2]);",
        models.with_any_start,
    ),
    "reconstruct": Operator(
        ("model",),
        models.ReconstructOptions,
        models.bind_reconstruct,
        "The array that a model stands for, computed only where it is read.",
        "RECONSTRUCT(m)[:, :, 5];",
    ),
    "center": Operator(
        ("array",),
        preprocessing.CenterOptions,
        preprocessing.bind_center,
        "Subtract from each fibre its mean across a mode.",
        "CENTER(x, mode => 'time');",
    ),
    "scale": Operator(
        ("array",),
        preprocessing.ScaleOptions,
        preprocessing.bind_scale,
        "Divide each slice within a mode by its root mean square.",
        "SCALE(x, mode => 'j');",
    ),
    "interp": Operator(
        ("array",),
        interpolation.InterpOptions,
        interpolation.bind_interp,
        "Interpolate onto other labels or, if none are given, across the holes along a mode.",
        "INTERP(x, mode => 'time', at => [0.5, 1.5]);",
    ),
    "loadings": Operator(
        ("model",),
        models.LoadingsOptions,
        models.bind_loadings,
        "A model's factors as one table.",
        "FROM LOADINGS(m) WHERE dimension = 'j';",
    ),
    "residuals": Operator(
        ("model", "array"),
        samples.ResidualsOptions,
        samples.bind_residuals,
        "An array less its model.",
        "SELECT max(abs(v)) FROM RESIDUALS(m, x);",
    ),
    "scores": Operator(
        ("model", "array"),
        samples.ScoresOptions,
        samples.bind_scores,
        "How much of each component there is in new samples or, without an array, in the model's own.",
        "SCORES(m, x[0:2], mode => 'i');",
        optional=1,
    ),
    "outliers": Operator(
        ("model", "array"),
        samples.OutliersOptions,
        samples.bind_outliers,
        "The leverage and the squared residual of each sample, with their limits.",
        "OUTLIERS(m, x, mode => 'i');",
    ),
    "match": Operator(
        ("model", "model"),
        MatchOptions,
        models.bind_match,
        "Pair the components of two CP models by congruence.",
        "MATCH(m, CP(x, rank => 2, seed => 1));",
    ),
    "split_half": Operator(
        ("array",),
        SplitHalfOptions,
        validation.bind_split_half,
        "Fit CP to two halves of the slices of a mode, and match the two.",
        "SPLIT_HALF(x, rank => 2, mode => 'time');",
        models.with_any_start,
    ),
    "jackknife": Operator(
        ("model", "array"),
        validation.JackknifeOptions,
        validation.bind_jackknife,
        "Standard errors and intervals for a CP model's loadings, from refits that each leave out a sample.",
        "JACKKNIFE(m, x, mode => 'time');",
    ),
}


ARRAY_OPTIONS = "weights", "training", "like"


def holds_arrays(option: str, value: Any) -> bool:
    return option in ARRAY_OPTIONS or (option == "init" and isinstance(value, list | tuple))


def apply(name: str, arguments: Sequence[Any], options: Mapping[str, Any], engine: Engine) -> Step:
    operator = OPERATORS[name]
    with blame(name.upper()):
        if not 0 <= len(operator.arguments) - len(arguments) <= operator.optional:
            usage = f"{name.upper()}({', '.join(operator.arguments)}, option => value, ...)"
            raise QueryError(f"it takes {len(operator.arguments)} argument(s), not {len(arguments)}: {usage}")
        options = {key: resolved(v, engine) if holds_arrays(key, v) else v for key, v in options.items()}
        return operator.bind(
            engine.settings,
            read_options(operator.options, operator.complete(options)),
            *(resolved(each, engine) for each in arguments),
        )


def call_function(name: str, arguments: Sequence[Any], options: Mapping[str, Any], engine: Engine) -> Step:
    """`apply` for a Python function, which notes on the plan how it was made."""
    return noted_call(partial(apply, name, arguments, options, engine), name, arguments, options, engine)
