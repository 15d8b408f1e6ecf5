"""Running DuckDB, which computes whatever is a table. Importing a module of this folder imports DuckDB."""
