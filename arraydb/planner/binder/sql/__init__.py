"""Binding SELECT. A query stays an array for as long as each of its rows is a cell."""
