"""The manual's examples run, each page in a folder of its own."""

import doctest
import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest

import arraydb
from arraydb.execution.writes.imports import ImportOptions
from arraydb.formats import ReadOptions, WriteOptions
from arraydb.language.afl_statements import as_statement
from arraydb.language.parser import parse
from arraydb.language.syntax import Statement
from arraydb.models.plots.options import PlotOptions
from arraydb.planner.binder.afl import AFL
from arraydb.planner.binder.operator_table import OPERATORS
from arraydb.runtime.settings import Settings
from arraydb_operators.expressions.functions import FUNCTIONS
from arraydb_operators.relational.aggregates.functions import AGGREGATES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch, pyplot):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testfile(str(page), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert attempted and not failed


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sql") and page.parent.name != "tutorials"],
    ids=lambda page: page.name,
)
def test_sql_examples(page, db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for result in db.script("\n".join(blocks(page, "sql"))):
        assert not result.columns or result.fetchall()
    assert list(db)


def test_the_manual_names_every_option_and_setting():
    manual = "".join(page.read_text() for page in PAGES)
    for declared in [
        Settings,
        ReadOptions,
        WriteOptions,
        PlotOptions,
        ImportOptions,
        *(each.options for each in OPERATORS.values()),
    ]:
        assert [each.name for each in fields(declared) if not re.search(rf"`{each.name}\b", manual)] == []


def test_every_statement_and_function_has_an_example():
    examples = "\n".join(block for page in PAGES for block in blocks(page, "sql"))
    assert {type(as_statement(each)) for each in parse(examples)} == set(Statement.__args__)
    called = {*re.findall(r"(\w+)\(", examples.lower()), "and", "or", "not", "neg", "case"}
    assert [
        name for name in (*FUNCTIONS, *AGGREGATES, *AFL, *OPERATORS) if name.isidentifier() and name not in called
    ] == []


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_resolves():
    broken = []
    for page in sorted({*PAGES, *ROOT.glob("*.md")}):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/**/*.md") if f"]({page.relative_to(ROOT)})" not in readme] == []


def test_the_demo_reaches_the_known_fits(monkeypatch, capsys):
    models = {}
    monkeypatch.setattr(arraydb.Connection, "__exit__", lambda db, *_: models.update(t=db["t"], m=db["m"]))
    runpy.run_path(str(ROOT / "examples/demo.py"))
    assert models["t"].fit == pytest.approx(0.92478, abs=1e-4) and models["m"].fit >= 0.905
    assert models["m"].stats["peak_bytes"] <= 6e6 and "0.9247" in capsys.readouterr().out


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/internals/architecture.md"])
def test_the_paths_in_a_tour_of_the_code_exist(page):
    known = [str(path) for top in ("arraydb", "operators", "storage", "tests") for path in (ROOT / top).glob("**/*")]
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / page).read_text())
    assert named and [name for name in named if not any(f"/{name}" in f"{path}/" for path in known)] == []
