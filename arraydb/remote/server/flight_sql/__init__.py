"""Arrow Flight SQL, which standard drivers speak. Arrays are tables to them, with a row for each cell."""
