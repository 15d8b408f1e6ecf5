"""The inner loops of PARAFAC2, which work on slices that have been compressed along their shared mode."""
