"""NetCDF, HDF5 and Zarr: named variables with attributes, read and written by the CF conventions as xarray is."""
