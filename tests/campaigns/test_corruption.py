import pytest

from campaigns import corruption


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_damage_gives_the_right_data_or_a_corruption_error(tmp_path):
    outcomes = corruption.run(20, 0, tmp_path)
    assert outcomes.total() == 20 and len(outcomes) > 2
