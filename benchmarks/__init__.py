"""Timings against other libraries. `python -m benchmarks --help` lists them; docs/benchmarks.md has the method."""
