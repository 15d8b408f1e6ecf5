"""The Tucker decomposition. A basis is a transposed factor, R x I, with orthonormal rows."""
