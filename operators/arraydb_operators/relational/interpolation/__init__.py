"""The operators behind INTERP."""
