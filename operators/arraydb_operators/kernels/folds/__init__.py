"""Compiled aggregates along the axes of a dense block, with the formulas of their arguments in the same loop.

Nothing here knows a particular aggregate or SQL function. Their NumPy definitions run once on the symbols of
`tracing.py`, which record a list of steps. `passes.py` divides the steps into passes over the block, `layout.py`
arranges the block's axes, and `reduction.py` is the loop. `frames.py` is the loop for running and moving frames.
"""
