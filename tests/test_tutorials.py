"""Each tutorial's statements run on its files, and give what its text says."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def follow(db, tmp_path, monkeypatch):
    """Returns the rows of each query, and what the script says is true of its files."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        truth = runpy.run_path(str(ROOT / "examples/tutorial_files.py"))["write"](name)
        blocks = re.findall(r"^```sql\n(.*?)^```", (ROOT / f"docs/tutorials/{name}.md").read_text(), re.M | re.S)
        results = [each.fetchall() if each.columns else None for each in db.script("\n".join(blocks))]
        assert len(results) <= 20 and (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return [each for each in results if each is not None], truth

    return run


def test_fluorescence(follow):
    (outliers, rank, [(congruence,)], unknown), amounts = follow("fluorescence")
    assert (outliers, rank) == ([("S7",)], [(3,)]) and congruence > 0.99
    assert [amount for _, amount in unknown] == pytest.approx(amounts, rel=0.01)


def test_spikes(follow):
    (rank, ratios), _ = follow("spikes")
    assert rank == [(3,)] and [ratio for _, ratio in ratios] == pytest.approx([7, 1 / 6, 1], rel=0.15)


def test_climate(follow, db):
    (explained, [(correlation,)]), _ = follow("climate")
    assert round(explained[0][1], 2) == 0.73 and correlation > 0.95 and db["eofs"].scores.shape == (54, 3)


def test_events(follow, db):
    (hours, recommended), _ = follow("events")
    assert dict(hours) == pytest.approx({"jazz": 20.5, "news": 6.5, "pop": 14.5}, abs=0.5)
    assert all(item.startswith("news") for item, _ in recommended) and db["tastes"].shape[0] > 2000
