"""Labels, the values that positions along a dimension stand for: matching, slicing and concatenating them."""
