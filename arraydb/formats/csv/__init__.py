"""Reading and writing CSV and TSV files: rows under a header, or a matrix with labels in its first row and column."""

from collections.abc import Sequence

from arraydb_operators.runtime.run import Run

from ..contents import Gridded, LongForm
from ..files.source import Source
from ..options import ReadOptions
from .matrix import read_matrices
from .notices import notice_layouts
from .parsing.sheet_reader import Sheet
from .rows import read_tables
from .writing import write

__all__ = ["read_all", "write"]


def read_all(sources: Sequence[Source], options: ReadOptions, run: Run) -> Sequence[Gridded | LongForm]:
    """Read the files of a glob together, so that each column gets one type in all of them."""
    matrix = options.is_matrix
    sheets = [Sheet(source, options, matrix=matrix) for source in sources]
    found = read_matrices(sheets, options, run) if matrix else read_tables(sheets, options, run)
    notice_layouts(sheets, options)
    return found
