"""The properties of a model that DESCRIBE and `Model.summary` show."""

from math import prod
from typing import Any

from .family import ModelValue


def summary(model: ModelValue) -> dict[str, Any]:
    record, shape = model.record, tuple(each.length for each in model.dimensions)
    return {
        "kind": model.family.name,
        "source": record["source"],
        "dims": tuple(each.name for each in model.dimensions),
        "shape": shape,
        "ranks": model.ranks,
        "fit": record["fit"],
        "rms_error": record["rms_error"],
        "objective": record.get("objective", record["rms_error"] ** 2 * record["observed"]),
        **({"huber_delta": record["huber_delta"]} if "huber_delta" in record else {}),
        "compression_ratio": prod(shape) / sum(part.size for part in model.parts.values()),
        "start_sweeps": len(record["lead_in"]),
        **{name: record[name] for name in ("iterations", "converged", "starts", "agreed")},
        "notices": list(record["notices"]),
        "mode_order": tuple(record["mode_order"]),
        "options": dict(record["options"]),
    }
