"""Typed expressions over blocks, with DuckDB's meanings, except that NaN is NULL."""
