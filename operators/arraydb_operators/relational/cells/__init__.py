"""Arrays as SQL and AFL see them: cells that may be empty, with several attributes that may be NULL."""
