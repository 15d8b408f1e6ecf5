"""Parsing SQL and AFL into a syntax tree.

Only `parser` and the modules that it imports need sqlglot, which is slow to load.
"""
