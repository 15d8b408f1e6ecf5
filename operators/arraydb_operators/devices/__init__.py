"""Where the passes over an array run. The kernels use only what NumPy's arrays and CuPy's have in common."""
