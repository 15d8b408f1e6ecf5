"""The PCA family: its options and parts, and its picture."""
