"""The tensor train family."""
