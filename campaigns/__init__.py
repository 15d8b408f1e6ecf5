"""Attempts to break the database. docs/internals/reliability.md describes them."""
