"""Tensors with missing cells (holes), to which models are fitted on the observed cells alone."""
