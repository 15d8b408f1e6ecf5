"""What an array is, apart from its storage: dimensions, attributes, types, labels, and blocks of values."""
