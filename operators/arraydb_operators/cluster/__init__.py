"""Running the same operators on the workers of a Dask cluster."""
