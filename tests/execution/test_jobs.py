"""From raw files to a model, in SQL alone."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_folder_of_csv_matrices(db):
    emission, excitation, amounts = (
        np.arange(300, 340, 2),
        np.arange(250, 280, 5),
        np.random.default_rng(0).random((11, 2)),
    )
    peaks = [
        np.exp(-(((axis[:, None] - at) / 9) ** 2)) for axis, at in ((emission, [310, 328]), (excitation, [255, 270]))
    ]
    for number, amount in enumerate(amounts):
        pd.DataFrame(peaks[0] * amount @ peaks[1].T, emission, excitation).to_csv(f"sample{number}.csv")
    found = db.sql("""
        COPY eem FROM 'sample*.csv' (stack 'sample', dims ['sample', 'emission', 'excitation']);
        CREATE MODEL m AS CP(eem, rank => 2);
        SELECT emission FROM (SELECT emission, v, max(v) OVER (PARTITION BY component) AS top FROM m.factor_emission)
        WHERE v = top""")
    assert found.fetchall() == [(310,), (328,)] and db.model("m").fit > 0.999999
    assert db["eem"].labels["sample"].tolist() == [f"sample{number}" for number in range(11)]


def test_yearly_netcdf_files_to_monthly_anomalies_to_tucker(db):
    time, random = pd.date_range("2001-01-01", "2003-12-31", freq="5D"), np.random.default_rng(0)
    signal = np.einsum("tr,yr,xr->tyx", *(random.standard_normal((side, 2)) for side in (len(time), 6, 8)))
    season = 15 + 10 * np.cos(time.month.values / 2)[:, None, None] * random.random((6, 8))
    sst = xr.DataArray(
        season + signal, {"time": time, "lat": np.linspace(-50, 50, 6), "lon": np.arange(8) * 45.0}, name="sst"
    )
    for year, part in sst.groupby("time.year"):
        part.to_netcdf(f"sst_{year}.nc")
    db.sql("""
        COPY sst FROM 'sst_*.nc' (variable 'sst', along 'time');
        CREATE ARRAY anomaly AS SELECT sst - avg(sst) OVER (PARTITION BY month(time), lat, lon) FROM sst;
        CREATE MODEL t AS TUCKER(anomaly, rank => [2, 2, 2])""")
    expected = sst.groupby("time.month") - sst.groupby("time.month").mean()
    xr.testing.assert_allclose(db["anomaly"].to_xarray(), expected.drop_vars("month"))
    assert db.model("t").fit > 0.999999
    assert db.sql("SELECT min(time), max(time) FROM t.factor_time").fetchall() == [(time[0], time[-1])]


def test_a_parquet_event_log_to_a_users_top_ten_items(db):
    random, count = np.random.default_rng(0), 60_000
    taste = random.integers(3, size=count)
    pd.DataFrame({
        "user": [f"u{number}" for number in 3 * random.integers(100, size=count) + taste],
        "item": 100 * taste + random.integers(np.where(random.random(count) < 0.8, 10, 100)),
        "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(30 * 86400, size=count), "s"),
    }).to_parquet("log.parquet")  # fmt: skip
    top = db.sql("""
        CREATE ARRAY counts (dims ['user', 'item', 'day'], default 0) AS
            SELECT user, item, at::DATE AS day, count(*) FROM 'log.parquet' GROUP BY 1, 2, 3;
        CREATE MODEL m AS CP(counts, rank => 3);
        SELECT item, sum(v) AS score FROM RECONSTRUCT(m) WHERE user = 'u7'
        GROUP BY item ORDER BY score DESC LIMIT 10""")
    assert sorted(item for item, _ in top) == list(range(100, 110))
    assert db.sql("SELECT sum(v) FROM counts").fetchall() == [(count,)]
