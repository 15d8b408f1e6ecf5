"""Reading and writing NetCDF, HDF5 and Zarr files by the Climate and Forecast (CF) conventions, as xarray does."""
