"""Tensor products over chunks, and the dimension trees that share them."""
