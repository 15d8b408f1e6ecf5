"""How the command line prints results: as CSV, JSON or plain text, or drawn for a terminal."""
