"""Compiled passes over the cells of a chunk that has NaN in its holes."""
