"""Parquet and Arrow IPC files, which hold an array as one row for each cell."""
