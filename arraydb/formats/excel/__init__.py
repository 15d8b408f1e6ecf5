"""Reading and writing Excel workbooks. A worksheet is spelled as CSV, so that one reader finds layouts and types."""

from .reading import read_all
from .writing import write

__all__ = ["read_all", "write"]
