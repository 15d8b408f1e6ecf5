"""Operators that pair each cell of an array with a cell of another array or a row of a table."""
