"""A model's own files: writing them, and reading them back."""
