"""From syntax to plans. The dimension-tree search is usable alone, through `cp_tree` and `tucker_tree`."""

from .physical.dimension_trees.operation_counts import Tree, cp_tree, tucker_tree

__all__ = ["Tree", "cp_tree", "tucker_tree"]
