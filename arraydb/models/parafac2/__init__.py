"""The PARAFAC2 family."""
