"""Physical plans, which choose how each logical node is computed and drive both the run and EXPLAIN (`plans.py`).

The search for the cheapest dimension tree of a CP or Tucker fit is in `dimension_trees/`.
"""
