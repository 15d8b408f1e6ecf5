"""Making the rows of a small matrix orthonormal."""

import numpy as np

from arraydb_storage.schema.values import Values


def orthonormal(rows: Values) -> Values:
    """Gram-Schmidt's result, completed if the rows are dependent. Far from that, Cholesky is several times faster."""
    if rows.size > 4096:
        gram = rows @ rows.T
        norms = np.sqrt(gram.diagonal())
        in_range = norms.min() > 1e-140 and norms.max() < 1e150  # QR scales what a Gram matrix cannot hold.
        if in_range and np.linalg.eigvalsh(cosines := gram / norms / norms[:, None])[0] > 0.1:
            return np.asarray(np.linalg.inv(np.linalg.cholesky(cosines)) / norms @ rows)
    return np.ascontiguousarray(np.linalg.qr(rows.T).Q.T)
