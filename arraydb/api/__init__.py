"""The Python interface: connections, arrays, results, models, and the operators as functions."""
