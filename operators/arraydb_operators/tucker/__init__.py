"""The algorithms and starts of the Tucker decomposition. A basis is a factor, R x I, whose rows are orthonormal."""
