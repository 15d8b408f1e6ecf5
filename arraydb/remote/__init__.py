"""Serving a database over Arrow Flight, and reaching one that is served."""
