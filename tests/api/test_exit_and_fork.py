import subprocess
import sys
from textwrap import dedent

import pytest

import arraydb

SAVE = """
def save():
    for number in 1, 2, 3:
        with arraydb.connect("lab.adb", threads=3) as db:
            db.create("x", np.full((8, 300, 300), number), chunks=(1, 300, 300), replace=True)
            db["x"][0, 0, 0] = 0
        del db
    with arraydb.connect() as temporary:
        temporary["y"] = [1]
"""


def python(code, folder):
    code = f"import atexit, os, signal, tempfile, threading\nimport numpy as np, arraydb\n{dedent(code)}"
    ended = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in ended.stderr, ended.stderr
    return ended.stdout


@pytest.mark.parametrize(
    "late",
    [
        "atexit.register(save); arraydb.connect().close()",
        "threading.Thread(target=lambda: (threading.main_thread().join(), save())).start()",
    ],
    ids=["atexit", "thread"],
)
def test_large_writes_work_while_python_exits(late, tmp_path):
    python(f"tempfile.tempdir = '.'\n{SAVE}\n{late}", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["lab.adb"]
    with arraydb.connect(tmp_path / "lab.adb") as db:
        assert (db["x"].version, db["x"][:].sum()) == (6, 3 * (8 * 300 * 300 - 1))


def test_a_forked_child_is_refused_although_another_thread_had_the_connection(tmp_path):
    code = """
        db, inside, leave = arraydb.connect("lab.adb"), threading.Event(), threading.Event()
        def busy():
            with db.engine.run():
                inside.set()
                leave.wait()
        threading.Thread(target=busy).start()
        inside.wait()
        if not os.fork():
            signal.alarm(60)
            try:
                db.sql("SELECT 1")
            except arraydb.ConflictError as error:
                db.close()
                print(error, arraydb.connect("lab.adb").sql("SELECT 1").fetchall(), flush=True)
            os._exit(0)
        os.wait()
        leave.set()
    """
    assert python(code, tmp_path).endswith("connect again in the child process [(1,)]\n")


def test_the_child_of_a_killed_writer_does_not_keep_others_out(tmp_path):
    code = """
        db, (forked, tell) = arraydb.connect("lab.adb"), os.pipe()
        db["x"] = [1]
        with db.database.store.update("x"):
            if os.fork():
                os.read(forked, 1)
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(tell, b".")
            signal.alarm(60)
            own = arraydb.connect("lab.adb")
            own["x"][0] = 2
            print(own["x"][:], flush=True)
            os._exit(0)
    """
    assert python(code, tmp_path) == "[2]\n"


def test_a_connection_that_outlives_the_modules_closes_quietly(tmp_path):
    code = """
        db = arraydb.connect("lab.adb")
        db["x"] = [1, 2]
        next(rows := iter(db.sql("FROM x")))
        os.kept = np.kept = db, rows
        print("done")
    """
    assert python(code, tmp_path) == "done\n"
