"""The shell lists and completes tables and views as it does arrays."""

import subprocess
import sys

import arraydb
from arraydb.shell.prompt.database_names import DatabaseNames


def test_tables_and_views_are_listed_and_completed(tmp_path):
    with arraydb.connect(tmp_path) as db:
        db.sql("""CREATE TABLE items (n int); CREATE VIEW doubled AS SELECT 2 * n AS twice FROM items;
                  CREATE TABLE gone (n int); CREATE VIEW stale AS FROM gone; DROP TABLE gone""")
        names = DatabaseNames(db)
        members = {name: list(names.members(name)) for name in names.stored}
    assert members == {"items": ["n"], "doubled": ["twice"], "stale": []}
    shown = subprocess.run([sys.executable, "-m", "arraydb", tmp_path], input=".tables", text=True, capture_output=True)
    assert "items" in shown.stdout and "doubled" in shown.stdout
