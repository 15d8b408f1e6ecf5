"""Bases of small subspaces: Gram matrices, their leading eigenvectors, and orthonormalisation."""
