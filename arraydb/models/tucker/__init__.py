"""The Tucker family."""
