"""The catalog: the LMDB file that records every name, version and chunk, and the layout of a database's folder."""
