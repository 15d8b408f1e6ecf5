"""Compiled products of sorted non-zeros with matrices."""
