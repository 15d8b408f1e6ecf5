"""The server, which shares one database and one memory limit among Python clients and Flight SQL drivers."""
