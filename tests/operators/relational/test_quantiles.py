import numpy as np
import pytest


@pytest.mark.parametrize("shape", [(20, 3, 30), (19, 3, 31), (4, 3, 5)])
def test_quantiles_of_groups_without_nulls(db, shape):
    db["x"] = x = np.random.default_rng(0).integers(0, 500, shape)
    found = db.sql("SELECT d1, median(v), quantile_cont(v, 0.3), quantile_cont(v, 1) FROM x GROUP BY d1").fetchall()
    np.testing.assert_allclose(np.array(found).T[1:], np.quantile(x, [0.5, 0.3, 1], (0, 2)))
