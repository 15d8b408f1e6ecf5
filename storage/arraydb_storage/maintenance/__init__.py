"""Looking after a database: vacuum, check, backup, recovery without the catalog, and checkpoints of long work."""
