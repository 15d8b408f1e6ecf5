"""The CP decomposition. Factors are held rank first, R x I, which is the layout that the kernels want."""
