"""Arrays with missing cells, which are fitted and scored on the others alone."""
