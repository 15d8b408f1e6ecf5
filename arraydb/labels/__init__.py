"""How labels meet each other, and how they follow a slice or a concatenation. Files and plans both use this."""
