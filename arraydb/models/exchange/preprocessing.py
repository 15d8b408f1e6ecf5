"""The offsets and scales without which an exported model would not lead back to the original units."""

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.arrays.memory import MemoryArray
from arraydb_storage.schema.values import Values

from ...planner.physical.fitting.model_plans import ModelValue


def preprocessing(model: ModelValue) -> dict[str, tuple[Modes, Values]]:
    """By the names that they are stored under, with the modes that each follows. The model must be a lasting one."""
    found = {}
    for name, step in zip(list(model.all_parts())[len(model.dimensions) + 1 :], model.steps, strict=False):
        assert isinstance(step.tensor, MemoryArray)
        found[name] = step.modes, step.tensor.values
    return found
