"""Decompose a hyperspectral image under a memory limit smaller than the image.

The data is Indian Pines (Baumgardner, Biehl and Landgrebe, Purdue University; CC BY 3.0), 8.4 MB, as the tensorly
package ships it.
"""

from importlib.util import find_spec
from pathlib import Path

import arraydb

PINES = Path(find_spec("tensorly").origin).parent / "datasets/data/Indian_pines_corrected.npy"
STATEMENTS = [
    "SET memory_limit = '6MB'",
    "COPY pines FROM $file (dims ['row', 'col', 'band'])",
    "EXPLAIN ANALYZE CREATE MODEL t AS TUCKER(pines, rank => [10, 10, 5])",
    "CREATE MODEL m AS CP(pines, rank => 5)",
    "SHOW MODELS",
    "FROM RECONSTRUCT(t)[70, 70, 0:3]",
]

with arraydb.connect() as db:
    for statement in STATEMENTS:
        print(f"\n> {statement};")
        result = db.sql(statement, {"file": PINES})
        print(result.to_text() or f"done in {result.stats['seconds']:.2f} s")
