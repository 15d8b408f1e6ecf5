"""The arithmetic on a single chunk or on small matrices, with no knowledge of threads or storage."""
