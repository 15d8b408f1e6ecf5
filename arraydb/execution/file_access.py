"""The way from a path in a statement to a file. A server gives its connections other ways than this one."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from arraydb_operators.runtime.run import Run

if TYPE_CHECKING:
    from ..planner.physical.fitting.model_plans import ModelPlan
    from ..planner.physical.tables import Relation
    from ..runtime.engine import Engine


class Files:
    """All of this process's files."""

    def read(self, path: str, options: Mapping[str, Any], engine: "Engine", dims: Sequence[str] = ()) -> "Relation":
        from .. import formats
        from ..planner.binder.sources import planned

        with engine.run() as run:
            return planned(formats.read(path, options, run, dims), repr(path), engine)

    def export(
        self, step: "Relation | ModelPlan", path: str, options: Mapping[str, Any], engine: "Engine"
    ) -> Callable[[Run], None]:
        """What writes the file, once it is called."""
        from .exports import bind_export

        return bind_export(step, path, options, engine)
