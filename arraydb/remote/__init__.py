"""Using a database over Arrow Flight: the client, the server, and the protocol that both speak."""
