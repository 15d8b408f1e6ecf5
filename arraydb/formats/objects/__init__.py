"""Conversions between our arrays and tables and other libraries' objects in memory."""
