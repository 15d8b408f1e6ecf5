"""The file handling that all formats share: paths, reading at an offset, and atomic writes."""
