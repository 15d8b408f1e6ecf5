"""Tensor operators whose cost follows the non-zeros of an array, and never its volume."""
