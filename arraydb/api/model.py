"""A fitted model, held in memory."""

from collections.abc import Mapping
from functools import partial
from math import isnan
from typing import Any

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..labels.numpy_values import labels_of
from ..models.loadings import loadings, units
from ..models.summary import summary
from ..planner.logical.fitting.models import GivenModel, ModelPlan
from ..planner.physical.fitting.models import open_model
from ..runtime.engine import Engine
from ..runtime.settings import Settings
from ..schemas import shape_text


class Model:
    """A model of any family. Its arrays are read-only, so that its fit stays true."""

    # The methods import pictures and conversions only when they are called, for start-up time.

    def __init__(self, engine: Engine, plan: ModelPlan) -> None:
        with engine.run() as run, open_model(plan, run) as value:
            self._value = value.lasting(run)
            self._units = units(self._value, run) if value.steps else None
        self.engine, record = engine, value.record
        self.parts: Mapping[str, Values] = dict(self._value.parts)
        """The arrays that it consists of, under the names that they have in SQL."""
        for part in self.parts.values():
            part.flags.writeable = False

        properties = summary(self._value)
        self.kind: str = value.family.name
        self.dims: tuple[str, ...] = properties["dims"]
        self.shape: Shape = properties["shape"]
        self.ranks: Shape = value.ranks
        self.weights, self.core = self.parts.get("weights"), self.parts.get("core")
        self.factors: list[Values] = list(self._value.factors.values())
        """An I x R matrix for each mode that has one. PARAFAC2's varying mode has one for each slice: K x I x R."""
        self.cores: list[Values] = [part for name, part in self.parts.items() if name.startswith("core_")]
        """A tensor train's core for each mode, with the axes (left bond, mode, right bond)."""
        self.compression_ratio: float = properties["compression_ratio"]
        self.fit: float = record["fit"]
        """1 - |X - M| / |X|, against the data itself."""
        self.rms_error: float = record["rms_error"]
        self.objective: float = properties["objective"]
        """The loss, weighted and summed over the observed cells, without any penalties."""
        self.huber_delta: float | None = properties.get("huber_delta")
        self.observed: int = record["observed"]
        """How many cells are not missing."""
        self.starts: int = record["starts"]
        self.agreed: int = record["agreed"]
        """How many of the starts found these components."""
        self.notices: list[str] = list(record["notices"])
        self.iterations: int = record["iterations"]
        """The sweeps of the final run against the data, which `max_iter` limits."""
        self.start_sweeps: int = properties["start_sweeps"]
        """The sweeps that led to the start of that run, on the data or on a compression of it."""
        self.converged: bool = record["converged"]
        self.mode_order: tuple[int, ...] = tuple(record["mode_order"])
        self.history: list[float] = list(record["history"])
        """The estimated fit after each sweep."""
        self.source: str = record["source"]
        self.options: Mapping[str, Any] = dict(record["options"])
        self.stats: Mapping[str, Any] = dict(record["stats"])

    def __getattr__(self, name: str) -> Values:
        """Each part is also an attribute, as in `m.scores`."""
        parts: Mapping[str, Values] = vars(self).get("parts", {})
        if name not in parts:
            raise AttributeError(f"the model has no attribute '{name}'; its parts are {', '.join(parts)}")
        return parts[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.parts})

    @property
    def labels(self) -> dict[str, Values]:
        """A dimension's own labels are under its name, and its further labels are under theirs."""
        return labels_of(self._value.dimensions)

    def summary(self) -> dict[str, Any]:
        return summary(self._value)

    def loadings(self, original: bool = False) -> dict[str, Values]:
        """The factors in long form, as columns. If any dimension has labels, `label` holds them as text.

        With `original`, they are in the units that the array had before SCALE.
        """
        return loadings(self._value, self._units if original else None)

    def plot(self, **options: Any) -> Any:
        """A matplotlib figure of the components along each mode, against the labels. The options are those of COPY."""
        from ..models.plots.components import draw_model
        from ..models.plots.figures import Picture, pyplot_figure
        from ..models.plots.options import plot_options

        chosen = plot_options("model", options)
        return pyplot_figure(Picture(partial(draw_model, self._value, chosen), chosen))

    def to_tensorly(self) -> Any:
        """A CPTensor, a TuckerTensor, a TTTensor or a Parafac2Tensor."""
        from ..models.exchange.libraries import to_tensorly

        return to_tensorly(self._value)

    def to_pyttb(self) -> Any:
        """A ktensor or a ttensor."""
        from ..models.exchange.libraries import to_pyttb

        return to_pyttb(self._value)

    def to_xarray(self) -> Any:
        """A Dataset of the model's parts, with the labels as coordinates."""
        from ..models.exchange.libraries import to_dataset

        return to_dataset(self._value)

    def _repr_html_(self) -> str:
        from .display.notebook import model_html

        return model_html(self.summary(), self._value)

    def __arraydb_plan__(self) -> GivenModel:
        return GivenModel(self._value)

    def __repr__(self) -> str:
        rank = self._value.family.shown_rank(self.ranks)
        state = "no fit" if isnan(self.fit) else f"fit {self.fit:.6f}{'' if self.converged else ', not converged'}"
        return f"<arraydb.Model {self.kind} of {shape_text(self.shape)}, rank {rank}, {state}>"


def as_model(model: Any) -> Model:
    """TensorLy's CPTensor, TuckerTensor or TTTensor, or pyttb's ktensor or ttensor, as a `Model`. Its fit is NaN."""
    from ..planner.binder.tensor_operators import models  # Deferred for start-up time.

    return model if isinstance(model, Model) else Model(Engine(Settings.of({})), models.as_model(model))
