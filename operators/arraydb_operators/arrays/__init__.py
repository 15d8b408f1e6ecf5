"""Dense arrays that are read a box at a time: their sources, lazy views of them, and copies in memory or on disk."""
