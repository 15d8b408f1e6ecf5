"""A database that is published at a URL: writing it, reading it in place, and restoring it."""
