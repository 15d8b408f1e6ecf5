"""Quick runs of the two fuzzing campaigns, and that their watchdog sees each kind of fault."""

import os
import signal

import pytest

from arraydb import AccessError
from campaigns import readers, statements, watched

pytestmark = pytest.mark.filterwarnings("default")  # As in a user's program, which the child stands for.


def test_statements(tmp_path):
    outcomes = statements.run(300, 0, tmp_path)
    assert sum(outcomes.values()) == 300 and min(outcomes["ran"], outcomes["syntax"], outcomes["QueryError"]) > 20


def test_readers(tmp_path):
    outcomes = readers.run(200, 0, tmp_path)
    assert sum(outcomes.values()) == 200 and min(outcomes["ran"], outcomes["DataError"]) > 20


@pytest.mark.parametrize(
    ("trial", "report"),
    [
        (lambda random: 1 / 0, "ZeroDivisionError"),
        (lambda random: os._exit(3), "status 3"),
        (lambda random: signal.pause(), "did not end"),
    ],
)
def test_a_fault_is_reported(tmp_path, monkeypatch, trial, report):
    monkeypatch.setattr(watched, "HANG_SECONDS", 0.2 if report == "did not end" else 60)
    with pytest.raises(AssertionError, match=f"(?s)trial 0 of seed 7.*{report}"):
        watched.tally(lambda folder, watchdog: trial, 1, 7, tmp_path)


def test_paths_stay_in_the_folder(tmp_path):
    with watched.connect(tmp_path) as db:
        for path in ("../x.csv", str(tmp_path / "x.csv"), "."):
            with pytest.raises(AccessError):
                db.sql("COPY (SELECT 1) TO ?", [path])
