"""Computation over chunks. It knows no SQL and no catalog."""
