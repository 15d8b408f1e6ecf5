"""Operators that move cells without changing them: slicing, transposing, reshaping, padding, joining end to end."""
