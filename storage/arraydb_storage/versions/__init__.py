"""Reading and writing the cells of one version of an array."""
