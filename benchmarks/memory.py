"""The main job on an 8 GB file: time, reads and peak resident size under small limits."""

import arraydb

from .arrays import Planted
from .measure import in_own_process, scratch_folder, table

STATEMENTS = {
    "COPY": "COPY x FROM '{file}'",
    "CP, rank 10": "CREATE MODEL m AS CP(x, rank => 10)",
    "TUCKER, rank 10": "CREATE MODEL t AS TUCKER(x, rank => 10)",
    "TT, rank 10": "CREATE OR REPLACE MODEL t AS TT(x, rank => 10)",
}


def main():
    row = table("1000^3 float64, 8 GB", "Limit", "Statement", "Seconds", "Reads of the array", "Peak RSS (MB)", "Fit")
    with scratch_folder(17) as folder:
        file, database = folder / "x.npy", folder / "x.adb"
        with arraydb.connect(database, memory_limit="1GB") as db:
            db.sql("COPY ? TO ?", [Planted((1000, 1000, 1000), 10, noise=0.1, collinearity=0.5), file])
        for limit in ("512MB", "128MB"):
            for name, statement in STATEMENTS.items():
                stats = in_own_process(database, limit, statement.format(file=file))
                reads, fit = (stats["bytes_read"] / 8e9, f"{stats['fit']:.5f}") if "fit" in stats else ("", "")
                row(limit, name, stats["seconds"], reads, round(stats["resident"] / 1e6), fit)
            arraydb.connect(database).sql("DROP ARRAY x; DROP MODEL m; DROP MODEL t")
