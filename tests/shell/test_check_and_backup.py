import pytest

import arraydb
from arraydb.shell import cli


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            cli.main(list(arguments))
        return ending.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    with arraydb.connect("lab.adb") as db:
        db["x"], db["y"] = [1.5, 2.5], [3, 4]
    return run


def test_a_sound_database_is_checked_and_copied_once(command):
    assert command("backup", "lab.adb", "copy") == (
        0,
        "Copied and verified: 2 of 2 arrays and models, with 2 versions.\n",
    )
    assert command("check", "copy") == (0, "Sound: 2 of 2 arrays and models, with 2 versions.\n")
    status, output = command("backup", "lab.adb", "copy")
    assert status == 1 and "already exists" in output


def test_damage_is_named_and_the_rest_salvaged(command, tmp_path):
    (segment,) = [path for path in tmp_path.rglob("*.seg") if b'"name": "x"' in path.read_bytes()]
    data = segment.read_bytes()
    segment.write_bytes(data[:64] + b"?" + data[65:])
    (tmp_path / "lab.adb" / "catalog.mdb").unlink()
    status, output = command("check", "lab.adb")
    assert status == 1 and f"Damaged 'x': segment {segment} fails" in output and "catalog.mdb is missing" in output
    assert command("backup", "lab.adb", "copy")[0] == 1 and not (tmp_path / "copy").exists()
    status, output = command("backup", "--salvage", "lab.adb", "copy")
    assert status == 1 and "Copied and verified: 1 of 2" in output and output.endswith("Left out: x.\n")
    with arraydb.connect("copy") as db:
        assert (list(db), db["y"][:].tolist()) == (["y"], [3, 4])


@pytest.mark.parametrize("arguments", [["check", "typo"], ["backup", "typo", "copy"]])
def test_no_database_is_made_by_mistake(command, tmp_path, arguments):
    assert command(*arguments) == (1, "Error: there is no database at typo\n")
    assert [path.name for path in tmp_path.iterdir()] == ["lab.adb"]
