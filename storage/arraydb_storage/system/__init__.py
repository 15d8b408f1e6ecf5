"""Small services that know nothing of arrays: file I/O, locks, checksummed files, byte sizes and a cache."""
