"""EXPLAIN's text: drawing plans, stages, dimension trees and measurements."""

from collections.abc import Mapping, Sequence
from typing import Any

from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_storage.system.sizes import format_size

from ...schemas import shape_text
from ..logical.plans import Plan
from .cluster_choice import draw_where
from .plans import PhysicalPlan, physical


def _branches(blocks: Sequence[list[str]]) -> list[str]:
    lines = []
    for at, (first, *rest) in enumerate(blocks, 1):
        head, tail = ("└─ ", "   ") if at == len(blocks) else ("├─ ", "│  ")
        lines += [head + first, *(tail + line for line in rest)]
    return lines


def draw_tree(node: Node, dims: Sequence[str]) -> list[str]:
    """Each node shows the modes that it keeps, and those that are multiplied to reach it."""
    label = "{" + ", ".join(dims[mode] for mode in node.modes) + "}"
    if node.steps:
        label += " by " + ", ".join(dims[mode] for mode in node.steps)
    return [label, *_branches([draw_tree(child, dims) for child in node.children])]


def draw_plan(plan: PhysicalPlan[Any], run: Run, *, placed: bool = False) -> list[str]:
    """Draw a plan and its inputs. A plan is `placed` if it runs wherever the query above it does."""
    step, (heading, *details) = plan.node, plan.explain()
    if run.cluster and not placed and (work := plan.work(run)):
        details += draw_where(work, step.folders, run)
        placed = isinstance(step, Plan)
    if isinstance(step, Plan):
        heading += f" -> {shape_text(step.shape)}, {', '.join(each.type for each in step.schema.attributes)}"
    margin = "│  " if step.inputs else "   "
    return [
        heading,
        *(margin + line for line in details),
        *_branches([draw_plan(physical(each), run, placed=placed and each.is_query) for each in step.inputs]),
    ]


def draw_stage(number: int, purpose: str, plan: PhysicalPlan[Any], run: Run) -> list[str]:
    return [f"Stage {number}, which runs first to find {purpose}", *_branches([draw_plan(plan, run)])]


def draw_stats(stats: Mapping[str, Any], indent: str = "  ") -> list[str]:
    lines = []
    for name, value in stats.items():
        if isinstance(value, Mapping):
            lines += [f"{indent}{name}:", *draw_stats(value, indent + "  ")]
        else:
            text = format_size(value) if "bytes" in name else f"{value:.6g}" if isinstance(value, float) else value
            lines.append(f"{indent}{name}: {text}")
    return lines
