"""Finding a CSV file's delimiter, titles, header, notes and footer from its first and last lines."""
