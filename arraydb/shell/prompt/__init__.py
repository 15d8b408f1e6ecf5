"""The interactive prompt: its loop, line editor and completion."""
