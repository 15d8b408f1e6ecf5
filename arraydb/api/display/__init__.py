"""How results look as plain text and in a notebook. Only the values that are shown are computed."""
