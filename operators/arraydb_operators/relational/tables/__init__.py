"""Rows in batches, and the operators on them. Those that must see every row spill to a temporary file."""
