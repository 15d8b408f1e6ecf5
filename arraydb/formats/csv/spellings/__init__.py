"""The ways in which people write a number, a date or a duration in one field."""
