"""Text in, our own syntax tree out. Only `parser` and what it imports need sqlglot, which is slow to load."""
