"""Principal component analysis, which climate science calls empirical orthogonal functions (EOFs)."""
