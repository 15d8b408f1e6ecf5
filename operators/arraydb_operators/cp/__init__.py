"""The algorithms and starts of the CP decomposition. Factors are R x I, which is the layout that the kernels need."""
