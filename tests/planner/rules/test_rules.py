"""Each rule has a file in golden/ with statements, and their plans before and after the rule.

The statements use the arrays of golden/arrays.sql. REWRITE_GOLDEN=1 writes the plans anew, to be checked in the diff.
"""

import os
from pathlib import Path

import pytest

import arraydb
from arraydb.planner.rules import rewriter

GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture(scope="module")
def arrays():
    with arraydb.connect() as db:
        db.sql((GOLDEN / "arrays.sql").read_text())
        yield db


def plan_and_values(db, statement, rules, monkeypatch):
    monkeypatch.setattr(rewriter, "RULES", rules)
    plan = "\n".join(line for (line,) in db.sql(f"EXPLAIN {statement}"))
    return plan, [value for row in db.sql(statement) for value in row]


@pytest.mark.parametrize("rule", rewriter.RULES, ids=lambda rule: rule.__name__)
def test_a_rule_changes_the_plan_and_not_the_result(rule, arrays, monkeypatch):
    path, found = GOLDEN / f"{rule.__name__}.sql", []
    earlier = rewriter.RULES[: rewriter.RULES.index(rule)]
    for case in path.read_text().strip().split("\n\n"):
        statement = case.partition("\n--- before\n")[0]
        before, expected = plan_and_values(arrays, statement, earlier, monkeypatch)
        after, values = plan_and_values(arrays, statement, [*earlier, rule], monkeypatch)
        assert expected and values == pytest.approx(expected)
        found.append(f"{statement}\n--- before\n{before}\n--- after\n{after}\n")
    if os.environ.get("REWRITE_GOLDEN"):
        path.write_text("\n".join(found))
    assert "\n".join(found) == path.read_text()
