"""Models in and out as other libraries' objects."""
