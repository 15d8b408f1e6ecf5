"""Pictures of models and of CP_RANKS. Each is a function that draws on a figure, which `figures` provides."""
