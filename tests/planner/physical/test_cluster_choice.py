"""The planner's forecasts, which need no cluster."""

import pytest

from arraydb.planner.physical.cluster_choice import forecast, query_work
from arraydb_operators.relational.cell_array import Outline


@pytest.mark.parametrize("shape", [(), (2,), (1000, 1000)])
def test_a_large_aggregate_is_shared_out_however_few_its_groups(shape):
    result = Outline(shape, ["float64"], [False], 1, True)
    found = forecast(query_work(result, 10**11), 64, 10**9, 4, direct=True)
    assert found.shards >= 64 and found.seconds < found.local_seconds / 8
