"""The second executor: the same operators, on the workers of a Dask cluster."""
