"""Choosing each column's type from all its values, and converting the text to that type."""
