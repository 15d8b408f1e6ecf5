"""Aggregate functions. Each is written once, for the axes of a dense block and for the rows of a listed one."""
