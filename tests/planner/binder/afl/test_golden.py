"""Each operator's script: statements, a line of `---`, their output and a blank line, over and over.

Every script starts from the arrays of arrays.sql. REWRITE_GOLDEN=1 writes the outputs anew, to be checked in the diff.
"""

import os
import shutil
from pathlib import Path

import pytest

import arraydb
from arraydb.api.array_result import ArrayResult
from arraydb.planner.binder.afl import AFL

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with arraydb.connect(folder := tmp_path_factory.mktemp("golden") / "arrays.adb") as connection:
        connection.sql((HERE / "arrays.sql").read_text())
    return folder


@pytest.fixture
def db(original, tmp_path):
    with arraydb.connect(shutil.copytree(original, tmp_path / "copy.adb")) as connection:
        yield connection


def output(db, statements):
    """An array's rows come after its schema."""
    lines = []
    try:
        for result in db.script(statements):
            if isinstance(result, ArrayResult):
                lines.append(str(result.__arraydb_plan__().schema))
            lines += result.to_text().splitlines()
    except arraydb.Error as error:
        lines.append(f"{type(error).__name__}: {error}")
    return "\n".join(lines) or "ok"


@pytest.mark.parametrize("operator", sorted(AFL.keys() - {"read", "to_array"}))
def test_script(operator, db, monkeypatch):
    monkeypatch.setattr("arraydb.execution.listings._time", lambda version: "(the time)")
    path = HERE / "golden" / f"{operator}.sql"
    steps = [step.partition("\n---\n")[0] for step in path.read_text().strip().split("\n\n")]
    found = "\n".join(f"{step}\n---\n{output(db, step)}\n" for step in steps)
    if os.environ.get("REWRITE_GOLDEN"):
        path.write_text(found)
    assert found == path.read_text()
