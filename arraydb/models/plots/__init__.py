"""Pictures of models, arrays, tables and diagnostics. Each draws on a figure, which `figures` provides."""
