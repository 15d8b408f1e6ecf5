"""The labels that a user passes to SET LABELS or `set_labels`, with the keys that say where they belong."""

from dataclasses import dataclass

from arraydb_storage import Labels


@dataclass(frozen=True)
class GivenLabels:
    columns: tuple[Labels, ...]
    """One column, or several if a table was given."""
    keys: Labels | None = None
    """The label of the dimension that each value is for. Without keys, the values go by position."""
    may_be_positional: bool = False
    """Whether the keys are an index, which is ignored unless the dimension has labels of its kind."""
    is_table: bool = False
    """Whether the keys are in the column that has the dimension's name."""
