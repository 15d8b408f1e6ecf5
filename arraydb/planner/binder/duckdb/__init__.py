"""Binding a query that runs on DuckDB: finding its array subplans, and rewriting the rest as a tree of sqlglot."""
