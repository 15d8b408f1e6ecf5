"""Aggregates over an array's dimensions: GROUP BY, moving windows, quantiles, and the top rows of an ordering."""
