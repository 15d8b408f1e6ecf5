"""Everything that changes a database. Each change is one atomic version."""
