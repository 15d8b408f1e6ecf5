"""The algorithms of the tensor train."""
