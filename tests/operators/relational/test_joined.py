import numpy as np


def test_the_longest_chain_of_joins_fits_on_the_stack(db):
    db["x"] = np.ones((3, 4))
    joins = " ".join(f"JOIN x a{number} USING (d0, d1)" for number in range(1, 64))
    total = " + ".join(f"a{number}.v" for number in range(64))
    assert db.sql(f"SELECT sum({total}) FROM x a0 {joins}").fetchall() == [(64 * 12,)]
