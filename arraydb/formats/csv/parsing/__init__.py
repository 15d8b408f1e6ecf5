"""Splitting the body of a CSV file into fields of text, in batches and on several threads."""
