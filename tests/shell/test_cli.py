import json
import os
import pty
import signal
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import click
import numpy as np
import pytest
from click.testing import CliRunner

import arraydb
from arraydb.shell import cli

COMMAND = [sys.executable, "-m", "arraydb"]
SQUARES = "FROM build(<v: double> [i=1:3], CASE WHEN i > 1 THEN i * i END)"


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options)


@pytest.mark.parametrize(
    ("style", "expected"),
    [("table", "i     v\n-  ----\n1  NULL\n2     4\n3     9\n"), ("csv", "i,v\n1,\n2,4.0\n3,9.0\n")],
)
def test_formats(style, expected):
    assert run("-c", SQUARES, "--format", style).stdout == expected


def test_piped_input_and_json():
    rows = json.loads(run("--format", "json", input="SET threads = 1;\n" + SQUARES).stdout)
    assert rows == [{"i": 1, "v": None}, {"i": 2, "v": 4}, {"i": 3, "v": 9}]


def test_a_script_stops_at_its_first_error(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((30, 30)))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-8])
    script = "COPY a FROM 'x.npy';\r\nCOPY b FROM 'cut.npy';\r\nCOPY c FROM 'x.npy';"
    (tmp_path / "job.sql").write_text(script, encoding="utf-8-sig")
    done = run("d.adb", "-f", "job.sql", cwd=tmp_path)
    assert done.returncode == 1 and "'cut.npy': it is cut off" in done.stderr and "Traceback" not in done.stderr
    assert list(arraydb.connect(tmp_path / "d.adb")) == ["a"]


def test_names_stay_text_in_a_spreadsheet():
    done = run("-c", 'CREATE ARRAY "=1+1" AS [-1]; SHOW ARRAYS; FROM "=1+1"', "--format", "csv")
    assert "\n'=1+1,1," in done.stdout and done.stdout.endswith("\n0,-1\n")


def test_a_terminal_shows_progress_and_ctrl_c_changes_nothing(tmp_path):
    arraydb.connect(tmp_path / "d")["x"] = np.random.default_rng(0).random((150, 150, 150))
    ours, theirs = pty.openpty()
    statement = "CREATE MODEL m AS CP(x, rank => 20, method => 'als', tol => 0, max_iter => 100000)"
    environment = {**os.environ, "TERM": "xterm"}
    # A suite that runs as a background job ignores SIGINT, and so would its children.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [*COMMAND, tmp_path / "d", "-c", statement]
    with subprocess.Popen(command, stderr=theirs, env=environment, preexec_fn=listen) as process:
        os.close(theirs)
        seen = b""
        while b"fit ~0.5" not in seen:
            seen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        while b"Interrupted" not in seen:
            seen += os.read(ours, 4096)
        assert process.wait(20) == 130 and b"Traceback" not in seen
    os.close(ours)
    assert list(arraydb.connect(tmp_path / "d")) == ["x"]


def test_piped_commands_give_plain_output_and_errors_with_their_line():
    script = "FROM CP([1, 2], rank => 1);\n.mode csv\n.timer on\nSELECT 1 AS n;\n.quit\nSELECT 2;"
    done = run("-c", script, "-c", "SELECT 3", env={**os.environ, "FORCE_COLOR": "1"})
    assert done.stdout.startswith("dimension  coordinate") and done.stdout.endswith("\nn\n1\n") and not done.returncode
    assert done.stderr.startswith("Time: ") and "\x1b" not in done.stdout + done.stderr
    assert run(input=".mode csv\nSELECT\n 1 1;").stderr.endswith("not 1\n  3 |  1 1;\n         ^\n")


def test_a_subcommand_is_listed_and_gets_its_arguments(monkeypatch, capsys):
    serve = click.Command("serve", params=[click.Argument(["database"])], callback=lambda database: print(database))
    monkeypatch.setitem(sys.modules, "arraydb.shell.commands.serve", SimpleNamespace(serve=serve))
    for arguments, expected in (["serve", "lab.adb"], "lab.adb\n"), (["--help"], "  serve   Serve a database"):
        with pytest.raises(SystemExit, match="0"):
            cli.main(arguments)
        assert expected in capsys.readouterr().out


def test_a_certificate_is_passed_on_only_if_given(monkeypatch):
    calls = []
    monkeypatch.setattr(cli, "connect", lambda url, **options: calls.append(options) or arraydb.connect())
    for arguments in [], ["--tls-ca", __file__]:
        assert CliRunner().invoke(cli.shell, ["-c", "SELECT 1", *arguments]).exit_code == 0
    assert calls == [{}, {"tls_ca": __file__}]


def test_neither_an_address_nor_memory_becomes_a_folder(tmp_path):
    assert "write grpc://localhost:8815" in run("localhost:8815", "-c", "SELECT 1", cwd=tmp_path).stderr
    assert run(":memory:", "-c", "CREATE ARRAY x AS [1]", cwd=tmp_path).returncode == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("columns", ["v", "t", "i, v, v::float, t, i > 3, DATE '2020-01-01' + i"])
def test_many_rows_of_csv_read_as_few_do(columns, monkeypatch):
    texts = "CASE i WHEN 0 THEN '=1' WHEN 1 THEN 'a,\"é' || '\n' WHEN 2 THEN '' WHEN 3 THEN 'b' END"
    query = (
        f"SELECT {columns} FROM (SELECT i, v, {texts} AS t FROM build(<v: double> [i=0:5], (i - 1) / (i * (i - 1))))"
    )
    few = CliRunner().invoke(cli.shell, ["--format", "csv", "-c", query]).stdout
    monkeypatch.setattr("arraydb.shell.output.csv_writer._BULK_ROWS", 1)
    assert CliRunner().invoke(cli.shell, ["--format", "csv", "-c", query]).stdout == few and few.count("\n") >= 7


def test_many_rows_of_csv_keep_the_offsets_of_a_repeated_hour(monkeypatch):
    monkeypatch.setattr("arraydb.shell.output.csv_writer._BULK_ROWS", 1)
    first = "'2024-10-27 02:30:00+02:00'::timestamptz[Europe/Berlin]"
    query = f"SELECT {first} + INTERVAL (i) HOUR AS t FROM build(<v: double> [i=0:1], 0)"
    printed = CliRunner().invoke(cli.shell, ["--format", "csv", "-c", query]).stdout
    assert printed == "t\n2024-10-27 02:30:00+02:00\n2024-10-27 02:30:00+01:00\n"
