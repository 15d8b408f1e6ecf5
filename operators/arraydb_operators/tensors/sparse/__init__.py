"""The sparse tensor and its products, whose cost follows the number of non-zeros and not the number of cells."""
