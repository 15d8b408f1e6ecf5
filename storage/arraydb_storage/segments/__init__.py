"""The format on disk: segment files, and the streams, labels and commit records in them."""
