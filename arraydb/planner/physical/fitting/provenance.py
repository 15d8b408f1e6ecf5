"""Describing the array that a model was fitted to, for the model's metadata."""

from ...logical.plans import CellOperation, Step, TablePlan
from ...logical.scans import Renamed


def source_text(source: Step) -> str:
    """The source's name, with the version of the array that it reads; for a query, what the query reads."""
    leaves = _leaves(source)
    names = list(dict.fromkeys(each.versioned_name for each in leaves))
    if _is_query(source):
        return f"a query of {', '.join(names[:3])}{', ...' if names[3:] else ''}"
    before, _, after = source.name.rpartition(f"({leaves[0].name}")
    return f"{before}({names[0]}{after}" if before else source.name.replace(leaves[0].name, names[0], 1)


def _is_query(step: Step) -> bool:
    if step.origin or not step.inputs:
        return False
    if isinstance(step, Renamed):
        return _is_query(step.source)
    return isinstance(step, CellOperation | TablePlan) or _is_query(step.inputs[0])


def _leaves(step: Step) -> list[Step]:
    return [leaf for each in step.inputs for leaf in _leaves(each)] or [step]
