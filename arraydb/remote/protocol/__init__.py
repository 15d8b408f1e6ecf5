"""What the client and the server share: messages, calls in both directions, and proxies for each other's plans."""
