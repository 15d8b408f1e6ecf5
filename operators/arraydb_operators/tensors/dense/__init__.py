"""The dense tensor and its products, computed chunk by chunk, with the other linear algebra on dense arrays."""
