"""The nodes that fit a model or use one. They serve every family through the protocol in `models/`."""
