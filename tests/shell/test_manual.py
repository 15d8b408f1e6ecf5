"""Help, completion, and the scan that they rest on."""

import re
import shutil
from pathlib import Path

import pytest

import arraydb
from arraydb import language
from arraydb.language import parser
from arraydb.language.statement_help import SAMPLES, USAGES
from arraydb.language.tolerant_scanner import KEYWORDS, by_statement, is_finished
from arraydb.shell import help_pages as manual
from arraydb.shell.error_excerpt import excerpt
from arraydb.shell.prompt.completion import completions
from arraydb.shell.prompt.database_names import DatabaseNames


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    with arraydb.connect(folder := tmp_path_factory.mktemp("samples")) as db:
        db.sql(SAMPLES)
    return folder


@pytest.fixture
def db(samples, tmp_path):
    with arraydb.connect(shutil.copytree(samples, tmp_path / "d")) as db:
        yield db


@pytest.mark.parametrize(("name", "usage"), [*USAGES.items(), *manual.CALLS.items()], ids=lambda each: f"{each}"[:12])
def test_every_example_runs(db, name, usage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert re.search(rf"\b{name}\b", usage.example, re.IGNORECASE)
    for result in db.script(usage.example):
        assert not result.columns or result.fetchall()


def test_every_statement_has_help_and_every_page_fits():
    assert parser._HEADS.keys() <= USAGES.keys()
    assert all(0 < max(map(len, manual.page(topic, 80))) <= 80 for topic in manual.TOPICS)
    with pytest.raises(arraydb.NotFoundError, match="did you mean 'tucker'"):
        list(manual.page("tuker", 80))


def test_the_keywords_are_the_parsers():
    source = "".join(each.read_text() for each in Path(language.__file__).parent.glob("*.py"))
    calls = " ".join(re.findall(r"\.(?:accept|expect|after)\(([^()]*)\)", source))
    assert set(re.findall(r'"([a-z_]+)"', calls)) - KEYWORDS == {"recursive", "precision"}


@pytest.mark.parametrize(
    "text",
    [
        "SELECT ';'''; ; SELECT \"a;\"\"\";",
        "SELECT 1 /* ; /* ; */ ; */; -- ;",
        "FROM f(<v: int> [i=0:1;\nj=0:1]);",
        "SELECT m\n.weights,\n.5; SELECT 2;",
    ],
)
def test_the_scan_ends_statements_where_the_parser_does(text):
    assert is_finished(text) and len(list(by_statement(text))) == len(parser.parse(text))
    assert not any(is_finished(text[:at]) for at in range(1, min(text.index(";") + 2, 11)))


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        ("sel|", ["select"]),
        ("SHOW |", ["ARRAYS", "METADATA", "MODELS", "SETTINGS", "TABLES", "VERSIONS", "VIEWS"]),
        ("create or replace m|", ["model"]),
        ("DROP ARRAY a; EXPLAIN FROM tu|", ["TUCKER("]),
        ("UPDATE |", ["a", "x", "m"]),
        ("FROM m.|", ["weights", "factor_i", "factor_j", "factor_time"]),
        ("SELECT | FROM x; FROM m", ["i", "j", "time", "v"]),
        ("SELECT b.| FROM a AS b", ["i", "j", "v"]),
        ("SELECT sqr|", ["sqrt("]),
        ("SELECT comp| FROM m.factor_i", ["component"]),
        ("FROM CP(x[0:2, :], tol => 0, t|", ["tree => "]),
        ("FROM CP(x, rank => 2, method => '|", ["'auto'", "'als'", "'2pcp'"]),
        ("FROM CENTER(x, mode => ['i', 't|", ["'time'"]),
        ("RECONSTRUCT(m, fill => |", ["true", "false"]),
        ("gemm(a, a, al|", ["alpha => "]),
        ("COPY b FROM 'b.csv' (del|", ["delimiter "]),
        ("COPY m TO 'm.png' (col|", ["color "]),
        ("CREATE ARRAY b (ch|", ["chunks "]),
        ("CREATE ARRAY b <v: dou|", ["double"]),
        ("SET mem|", ["memory_limit = "]),
        ("SET buffer_policy = 'm|", ["'mru'"]),
        ("SELECT 1 -- sel|", []),
        (".ti|", [".timer"]),
        (".timer o|", ["on", "off"]),
        (".help cp|", ["cp", "cp_ranks"]),
    ],
)
def test_completion(db, text, offered):
    assert [each.text for each in completions(text.replace("|", ""), text.index("|"), DatabaseNames(db))] == offered


def test_completion_copes_with_any_prefix_and_asks_the_database_once(db, monkeypatch):
    names, text = (
        DatabaseNames(db),
        "\n".join(usage.example for usage in (USAGES["create"], USAGES["copy"])) + " (.) m.x a",
    )
    assert list(completions("SELECT  FROM x, a, m", 7, names))
    db.close()
    assert sum(len(list(completions(text[:at], at, names))) for at in range(len(text) + 1)) > len(text)


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("SELECT v FROM x;\nSELECT\ttiem FROM x", "tiem"),
        ("SELECT '東京' AS a, " + "1 + " * 50 + "nope" + " + 1" * 50, "nope"),
        ("FROM CP(TTV(x), rank => 1)", "TTV"),
        ("FROM CENTER(x, mode => 'tiem')", "'tiem'"),
        ("FROM CP(x, rank => 0)", "rank"),
        ("SELECT 1;\nSELECT 'open", "'open"),
        ("SELECT 1 +", ""),
    ],
)
def test_carets_stand_under_the_culprit(db, text, culprit):
    done = []
    with pytest.raises(arraydb.Error) as failure:
        for result in db.script(text):
            done.append(result)
    line, carets = excerpt(failure.value, text, len(done), 80)
    assert line[carets.index("^") : len(carets)] == culprit and len(line) <= 80
    assert line.startswith(f"  {text.count(chr(10)) + 1} | ")


def test_completion_offers_what_fits_first(db):
    def offered(text):
        return [each.text for each in completions(text, len(text), DatabaseNames(db))]

    assert offered("FROM CP(x, ")[0] == offered("FROM PARAFAC(x, ")[0] == "rank => "
    assert offered("REFRESH ") == ["MODEL"] and offered("REFRESH MODEL ") == ["m"]
    assert offered("DROP MODEL ") == ["m", "IF"] and "m" not in offered("DROP ARRAY ")
