"""The operators of SQL and AFL: filters, joins, grouping and reshaping, on arrays of cells and on tables."""
