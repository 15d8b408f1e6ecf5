"""Attempts to break the database. docs/reliability.md describes them."""
