"""The real program, in a pseudo-terminal."""

import re
import stat
import subprocess
import sys
from functools import partial
from pathlib import Path
from textwrap import dedent

import numpy as np

import arraydb
from arraydb.shell.interpreter import COMMANDS


def test_a_statement_ends_at_a_semicolon_outside_quotes_comments_and_brackets(shell):
    shell.clear()
    screen = shell.submit("SELECT 'a;\rb' AS t, -- here;\rsum(v) AS s FROM build(<v: int8> [i=0:1;\rj=0:2], 7);\r")
    assert screen == dedent(r"""
        arraydb> SELECT 'a;
             ... b' AS t, -- here;
             ... sum(v) AS s FROM build(<v: int8> [i=0:1;
             ... j=0:2], 7);
        ╭───────┬────╮
        │ t     │  s │
        ├───────┼────┤
        │ a;\nb │ 42 │
        ╰───────┴────╯
        arraydb>""").lstrip("\n")


def test_highlighting(shell):
    shell.run("SELECT abs(1), 'FROM' AS t;")
    colours = [shell.screen.buffer[0][len("arraydb> ") + at].fg for at in (0, 7, 11, 16, 25)]
    assert colours == ["green", "cyan", "magenta", "brown", "default"]


def test_a_grid_has_labels_and_fits(shell):
    shell.run("CREATE ARRAY air AS build(<t: double> [site=0:1; day=0:99], day + site / 3);")
    shell.run("ALTER ARRAY air SET LABELS OF day = DATE '2024-01-01' + day;")
    shell.run("ALTER ARRAY air SET LABELS OF site = ['Oslo', 'Lima'];")
    assert shell.run("FROM air;") == dedent(r"""
        <t: float64> [2 x 100]
        ╭────────────┬────────────┬────────────┬───┬────────────┬────────────╮
        │ site \ day │ 2024-01-01 │ 2024-01-02 │ … │ 2024-04-08 │ 2024-04-09 │
        ├────────────┼────────────┼────────────┼───┼────────────┼────────────┤
        │       Oslo │          0 │          1 │ … │         98 │         99 │
        │       Lima │    0.33333 │     1.3333 │ … │     98.333 │     99.333 │
        ╰────────────┴────────────┴────────────┴───┴────────────┴────────────╯""").lstrip("\n")


def test_a_huge_result_shows_its_edges(shell):
    huge = "FROM build(<v: int64> [i=0:999999; j=0:999999], i + j)"
    assert "│ 1999998 │\n╰" in shell.run(huge + ";")
    assert shell.run(huge + " LIMIT 9999999999;").endswith("the first 40 of more than 10,000 rows")


def test_a_model_shows_as_a_summary(shell):
    for statement in "FROM m;", "SELECT * FROM CP(x, rank => 2);", "CREATE MODEL c AS CP(x, rank => 2);":
        screen = shell.run(statement)
        assert screen.startswith("CP model of x@1: 6 x 4 x 24, rank 2\nfit 1.000000") and "time (24)" in screen
        assert "▁▁▂▂▃▃▃▄▄▄▅▅▆▆▆▇▇▇█" in screen  # The second term grows evenly with time.
    assert "TUCKER model of x@1: 6 x 4 x 24, rank 2 x 1 x 2" in shell.run("FROM TUCKER(x, rank => [2, 1, 2]);")


def test_a_notice_shows_once_and_again_with_its_model(shell):
    screen = shell.run("CREATE MODEL n AS CP(a, rank => 1, method => 'als', max_iter => 1);")
    assert screen.count("Notice: ") == 1 and "Notice: it did not converge in 1 sweeps" in shell.run("FROM n;")


def test_errors_point_and_suggest(shell):
    assert shell.run("FROM CP(x, rnak => 2);").split("\n") == [
        "Error: CP: there is no option 'rnak'; did you mean 'rank'?",
        "  1 | FROM CP(x, rnak => 2);",
        "                 ^^^^",
    ]
    assert shell.run("SELEC 1;").endswith("did you mean SELECT?\n  1 | SELEC 1;\n      ^^^^^")
    assert shell.run(".timr on") == "Error: there is no command '.timr'; did you mean '.timer'?"


def test_completion(shell):
    shell.clear()
    shell.type("sel\t", until="select")
    shell.type(" max(v) FROM tt\t", until="Multiply a mode by a vector")
    shell.type("v\t", until="FROM TTV(")
    shell.type("m.factor_t\t", until="TTV(m.factor_time")
    shell.type(", [1, 1], mo\t", until="mode =>")
    assert "max(v) │" in shell.submit("1);\r")
    shell.run('CREATE ARRAY "new one" AS [1];')
    shell.type("DROP ARRAY ne\t", until='DROP ARRAY "new one"')
    shell.type("\x15SHOW M\t", until="MODELS")
    shell.type("\t", until="SHOW METADATA")
    shell.type("\r OF x", until="SHOW METADATA OF x")  # Enter takes the choice, and starts no new line.
    shell.submit("\x03")


def test_dot_commands(shell):
    (shell.history.parent / "job.sql").write_text(".mode csv\nSELECT 1 AS one;\n.mode table\nSELECT\n  two;")
    assert shell.run(".read job.sql").startswith("one\n1\nError: ") and "  5 |   two;" in shell.text
    shell.run(".timer on")
    assert shell.run("SET threads = 1;").startswith("Time: ")
    shell.run(".timer off")
    shell.run(".maxrows 2")
    assert shell.run("FROM a;").count("\n│") == 4
    shell.run(".maxrows")
    assert "6 x 4 x 24" in shell.run(".tables") and "converged" in shell.text
    assert "dimension" in shell.run(".schema x") and "6 x 4 x 24" in shell.run(".schema")
    assert "KHATRI_RAO" in shell.run(".help") and "regrid(x, 2, 2, 6, avg(v));" in shell.run(".help regrid")


def test_data_never_acts_on_the_terminal(start, tmp_path):
    evil = "\x1b]0;t\x07\x9b[/b][red]"
    with arraydb.connect(tmp_path / "d") as db:
        x = db.create("x[/b]", np.random.default_rng(0).random((2, 3, 4)), dims=["i" + evil, "j", "k"])
        x.set_labels(0, [evil, "b"])
        db["y"], db["xylo"] = x, [1]
        db["m"], db["y"][0] = arraydb.cp(x, rank=1), None
    (tmp_path / "bad.sql").write_text(f'FROM "z{evil}";')
    (tmp_path / f"b{evil.replace('/', '')}").touch()
    shell = start("d")
    shell.submit("")
    for line in "FROM y;", ".tables", "FROM m;", "DESCRIBE y;", ".read bad.sql":
        assert "\\x1b" in shell.run(line)
    shell.run(".mode csv")
    assert "\\x1b]0;t\\x07\\x9b[/b][red],0,0," in shell.run("FROM y;")
    assert "slice(s) of 'i\\x1b" in shell.run("CREATE MODEL n AS CP(y, rank => 1);")
    shell.type("FROM xy\t", until="FROM xylo")
    shell.type("\x15.read b\t", until=".read bad.sql")
    assert "\x1b]" not in shell.raw and "\x9b" not in shell.raw


def test_ctrl_c_cancels_the_statement_and_not_the_shell(shell):
    shell.run("CREATE ARRAY r AS build(<v: double> [i=0:59; j=0:59; k=0:59], random());")
    shell.type("DROP ARRAY r;", until="DROP ARRAY r;")
    shell.submit("\x03")
    shell.type("CREATE MODEL z AS CP(r, rank => 9, method => 'als', tol => 0, max_iter => 9999999);\r", until="fit ~0.")
    assert shell.submit("\x03").endswith("Interrupted.\narraydb>") and not shell.screen.cursor.hidden
    shell.type("FROM build(<v: double> [i=0:999999; j=0:999999], random()) WHERE v > 1 LIMIT 1;\r", until="Working")
    assert "Working" not in shell.submit("\x03")
    assert "216000" in shell.run("SELECT count(*) FROM r;") and "there is no array or model 'z'" in shell.run("FROM z;")


def test_history_is_private_and_lasts(start, tmp_path):
    (tmp_path / "history").touch(0o644)
    first = start()
    first.submit("")
    first.submit("SELECT 6 *\r7000;\r")
    first.process.send(".quit\r")
    assert first.finish() == 0 and stat.S_IMODE(first.history.stat().st_mode) == 0o600
    second = start()
    second.submit("")
    second.type("\x12" + "7000", until="SELECT 6 *")
    second.type("\r", until="arraydb> SELECT 6 *")
    assert "42000" in second.submit("\r")


def test_the_prompt_waits_for_no_slow_import():
    code = "import sys, arraydb.shell.cli, arraydb.shell.prompt.repl; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlglot", "pyarrow", "scipy", "rich", "pygments"} & set(imported)


def test_the_manual_shows_real_screens(start):
    shell, page = start(), (Path(__file__).parents[2] / "docs/guides/shell.md").read_text()
    shell.submit("")
    steady = partial(re.sub, r"after \d+ sweep", "")  # That count may differ with the BLAS.
    for screen in re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        shell.clear()
        for statement in re.findall(r"^arraydb> (.*?;)$", screen, re.MULTILINE | re.DOTALL):
            shell.submit(statement.replace("\n     ... ", "\r") + "\r")
        assert steady(shell.text) == steady(screen + "arraydb>")
    assert [name for name in COMMANDS if f"`{name}" not in page] == []


def test_help_and_exit_need_no_dot(start):
    terminal = start()
    terminal.submit("")
    assert "Topics, as in" in terminal.run("help")
    terminal.process.send("EXIT;\r")
    assert terminal.finish() == 0
