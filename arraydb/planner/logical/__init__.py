"""Logical plans: trees of frozen nodes that say what a statement computes. `plans.py` shows how to add a node."""
