import multiprocessing
import os
import signal

import numpy as np
import pytest

import arraydb
import textbook
from arraydb_storage import Checkpoint
from textbook import g, planted

TWO_PHASE = (
    "CP(x, rank => 3, method => '2pcp', blocks => 3, schedule => 'z', buffer => 0.5, init => 'random', tol => 1e-11)"
)


def run_until_killed(path, call, name, count):
    """The process dies by SIGKILL just after the `count`th save whose name begins with `name`."""

    def work():
        save, saves = Checkpoint.save, []

        def save_and_die(checkpoint, saved, *rest):
            save(checkpoint, saved, *rest)
            saves.append(saved.startswith(name))
            if sum(saves) == count:
                os.kill(os.getpid(), signal.SIGKILL)

        Checkpoint.save = save_and_die
        arraydb.connect(path, checkpoint_seconds=0).sql(f"CREATE MODEL m AS {call}")

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(60)
    assert process.exitcode == -signal.SIGKILL


pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.mark.parametrize(
    ("call", "name", "count", "where"),
    [
        (TWO_PHASE, "blocks", 11, "after block 11 of 27"),
        (TWO_PHASE, "refinement", 2, "after virtual iteration"),
        (TWO_PHASE, "sweeps", 1, "after sweep"),
        ("CP(x, rank => 3, method => 'als', max_iter => 30)", "sweeps", 3, "after sweep"),
        ("CP(x[1:], rank => 3, init => 'random')", "sweeps", 5, "after sweep"),
        ("TUCKER(x, rank => 4, max_iter => 8)", "sweeps", 2, "after sweep 2"),
        ("TT(x, rank => 2)", "sweeps", 2, "after sweep 2"),
        ("TT(x, error => 0.3)", "tt_svd", 1, "after core 1"),
    ],
)
def test_a_killed_fit_resumes_to_the_same_model(db, caplog, call, name, count, where):
    db["x"] = planted((60, 54, 48), 3, noise=0.3, collinearity=0.7)[0]
    run_until_killed(db.database.store.path, call, name, count)
    assert "m" not in db
    stats = db.sql(f"CREATE MODEL m AS {call}").stats
    assert stats["resumed"].startswith(where) and f"Resuming from a checkpoint, {where}" in caplog.text
    assert "resumed" not in db.sql(f"CREATE MODEL whole AS {call}").stats
    np.testing.assert_allclose(textbook.full(db["m"]), textbook.full(db["whole"]), rtol=0, atol=1e-11)
    assert db["m"].history == pytest.approx(db["whole"].history, abs=1e-11)
    assert not list(db.database.store.path.glob("checkpoints/*"))


def test_a_penalised_fit_resumes_unless_a_strength_has_changed(db):
    db["x"] = planted((20, 25, 18), 3, noise=0.3, collinearity=0.7)[0]
    call = "CP(x, rank => 3, orthogonal => 0, smooth => {d1: 0.1}, l1 => {d2: 0.01}, method => 'als', tol => 1e-11)"
    run_until_killed(db.database.store.path, call, "sweeps", 3)
    assert "resumed" not in db.sql(f"CREATE MODEL other AS {call.replace('0.1', '0.2')}").stats
    assert db.sql(f"CREATE MODEL m AS {call}").stats["resumed"].startswith("after sweep")
    db.sql(f"CREATE MODEL whole AS {call}")
    np.testing.assert_allclose(textbook.full(db["m"]), textbook.full(db["whole"]), rtol=0, atol=1e-6)


@pytest.mark.parametrize("change", ["version", "options", "damage", "vacuum"])
def test_a_checkpoint_that_does_not_apply_is_not_used(db, change):
    db["x"], call = g(20, 20, 20), "CP(x, rank => 3, method => 'als', max_iter => 9)"
    run_until_killed(db.database.store.path, call, "sweeps", 3)
    (file,) = db.database.store.path.glob("checkpoints/*/*.npz")
    if change == "version":
        db["x"][0] = 1
    elif change == "options":
        call = call.replace("9", "9, seed => 1")
    elif change == "damage":
        file.write_bytes(file.read_bytes()[:1200] + b"\xff\x00" + file.read_bytes()[1202:])
    else:
        db.sql("VACUUM")
        assert not file.parent.exists()
    assert "resumed" not in db.sql(f"CREATE MODEL m AS {call}").stats


def test_vacuum_spares_the_checkpoint_of_running_work(db):
    with db.database.store.checkpoint("work", 0) as checkpoint:
        checkpoint.save("step", [1], [np.arange(3)])
        db.sql("VACUUM")
        assert checkpoint.load("step")[1][0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("count", [1, 5, 12])
def test_a_sensitive_run_resumes_to_the_very_same_digits(db, count):
    db["x"], call = np.float32(g(12, 11, 10, 9) - 0.5), "CP(x, rank => 4, init => 'random')"
    run_until_killed(db.database.store.path, call, "sweeps", count)
    assert "resumed" in db.sql(f"CREATE MODEL m AS {call}").stats
    db.sql(f"CREATE MODEL whole AS {call}")
    assert db["m"].history == db["whole"].history


@pytest.mark.parametrize("option", ["loss => 'gamma'", "loss => 'huber'", "weights => x, init => 'random'"])
def test_a_killed_fit_under_another_loss_resumes_to_the_same_objective(db, option):
    db["x"], call = np.abs(planted((30, 24, 28), 2, noise=0.3)[0]), f"CP(x, rank => 2, {option}, starts => 1)"
    run_until_killed(db.database.store.path, call, "sweeps", 2)
    assert db.sql(f"CREATE MODEL m AS {call}").stats["resumed"].startswith("after sweep")
    assert db["m"].objective == pytest.approx(db.sql(f"FROM {call}").to_model().objective, rel=1e-3)
