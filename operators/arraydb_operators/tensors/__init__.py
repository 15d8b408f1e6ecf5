"""The `Tensor` protocol that every decomposition is written against, and its dense, sparse, masked and GPU classes."""
