"""Running statements and the operations of a connection: queries, EXPLAIN, listings, exports and writes."""
