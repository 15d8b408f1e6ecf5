"""The Python client, which forwards a connection's work to a server."""
