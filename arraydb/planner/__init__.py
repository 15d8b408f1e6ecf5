"""From a syntax tree to a plan that can run. Imports go down this list:

- `binder/` makes a logical plan from the syntax tree.
- `rules/` rewrites the logical plan.
- `physical/` chooses how each node is computed, and explains it.
- `logical/` defines the nodes.

The dimension tree of a fit is chosen in `physical/dimension_trees/`. `cp_tree` and `tucker_tree` run that search alone.
"""

from .physical.dimension_trees.operation_counts import Tree, cp_tree, tucker_tree

__all__ = ["Tree", "cp_tree", "tucker_tree"]
