"""Timings against other libraries. `python -m benchmarks --help` lists them.

The method is described in docs/reference/benchmarks.md.
"""
