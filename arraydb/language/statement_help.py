"""The help text of each statement: its syntax, its meaning and an example."""

from typing import NamedTuple


class Usage(NamedTuple):
    written: str
    """The syntax, with one form on each line."""
    meaning: str
    example: str
    """An example, which works once `SAMPLES` has been run."""


SAMPLES = """\
CREATE ARRAY x AS build(<v: double> [i=0:5; j=0:3; time=0:23],
    (1 + i) * (4 - j) * sin(time / 4) + cos(i) * j * time / 9);
CREATE ARRAY a AS build(<v: double> [i=0:3; j=0:3], 10 * i + j);
CREATE MODEL m AS CP(x, rank => 2);"""

USAGES = {
    "select": Usage(
        "[WITH name AS (query), ...]\nSELECT [DISTINCT] formula [AS name], ... FROM array\n"
        "    [[LEFT | RIGHT | FULL] JOIN array USING (dimension, ...) | ON condition]\n"
        "    [WHERE condition] [GROUP BY key, ...] [HAVING condition]\n"
        "    [ORDER BY key [DESC], ...] [LIMIT count] [OFFSET count]",
        "Query cells. The result stays an array while each row is one cell. Any other SELECT of DuckDB's works too.",
        "SELECT i, j, avg(v) FROM x WHERE time < 12 GROUP BY i, j;",
    ),
    "from": Usage(
        "FROM array\nFROM array@version\nFROM array[start:stop:step, position, ...]\nFROM model[.part]\nFROM 'file'",
        "Short for SELECT * FROM. Brackets are NumPy's.",
        "FROM x[0:3, -1, ::6];\nFROM m.factor_j;",
    ),
    "with": Usage(
        "WITH name [(column, ...)] AS (query), ... query",
        "Name queries for the one that follows.",
        "WITH high AS (FROM a WHERE v > 20) SELECT count(*) FROM high;",
    ),
    "values": Usage("VALUES (value, ...), ...", "A table, written out.", "VALUES (1, 'one'), (2, 'two');"),
    "create": Usage(
        "CREATE [OR REPLACE] ARRAY [IF NOT EXISTS] name <attribute: type, ...>\n    [dimension=low:high; ...]\n"
        "CREATE [OR REPLACE] ARRAY [IF NOT EXISTS] name [(option value, ...)] AS query\n"
        "CREATE [OR REPLACE] TABLE [IF NOT EXISTS] name (column type, ...) | AS query\n"
        "CREATE [OR REPLACE] MODEL [IF NOT EXISTS] name AS decomposition\n"
        "CREATE [OR REPLACE] VIEW [IF NOT EXISTS] name [(column, ...)] AS query",
        "Store an empty array, the result of a query, a table, a model, or a query itself.",
        "CREATE ARRAY sales <n: int32 DEFAULT 0> [shop=0:9; day=0:*];\n"
        "CREATE ARRAY first (chunks [2, 2]) AS FROM x[:, :, 0];\nCREATE MODEL t AS TUCKER(x, rank => 2);",
    ),
    "refresh": Usage(
        "REFRESH MODEL name",
        "Fit a model again, from its own factors, if its source has changed. Components keep their order and sign.",
        "UPDATE x SET v = 2 * v;\nREFRESH MODEL m;",
    ),
    "copy": Usage(
        "COPY name FROM 'file' [(option value, ...)]\nCOPY array TO 'file' [(option value, ...)]",
        "Read or write a file that holds an array, a table or a model. The suffix picks the format.",
        "COPY a TO 'a.npy';\nCOPY b FROM 'a.npy' (dims ['row', 'col']);",
    ),
    "insert": Usage(
        "INSERT INTO name [(column, ...)] VALUES (value, ...), ...\nINSERT INTO name [(column, ...)] query\n"
        "INSERT ... ON CONFLICT DO NOTHING\nINSERT ... ON CONFLICT DO UPDATE SET attribute = formula, ...",
        "Write cells where their coordinates or labels say, or add rows to a table.",
        "INSERT INTO a VALUES (0, 1, 2.5);",
    ),
    "update": Usage(
        "UPDATE name [AS alias] SET attribute = formula, ... [WHERE condition]",
        "Change the values of cells.",
        "UPDATE a SET v = -v WHERE i = j;",
    ),
    "delete": Usage("DELETE FROM name [AS alias] [WHERE condition]", "Make cells empty.", "DELETE FROM a WHERE i > j;"),
    "alter": Usage(
        "ALTER ARRAY name SET LABELS [name] OF dimension = list | query | formula\n"
        "ALTER ARRAY name SET LABELS [name] OF dimension FROM table\n"
        "ALTER ARRAY name DROP LABELS [name] OF dimension\nALTER ARRAY name SET METADATA (key value, ...)\n"
        "ALTER ARRAY name RENAME [column] TO new_name\nALTER ARRAY | MODEL name RESTORE VERSION number",
        "Change labels, metadata or names, or return to an earlier version.",
        "ALTER ARRAY x SET LABELS OF time = DATE '2024-01-01' + time;\nALTER ARRAY x RESTORE VERSION 1;",
    ),
    "rename": Usage(
        "RENAME [ARRAY | MODEL] name TO new_name", "Give an array or a model another name.", "RENAME MODEL m TO best;"
    ),
    "drop": Usage(
        "DROP ARRAY | TABLE | VIEW | MODEL [IF EXISTS] name", "Delete every version.", "DROP ARRAY IF EXISTS a;"
    ),
    "show": Usage(
        "SHOW TABLES | ARRAYS | VIEWS | MODELS | SETTINGS\nSHOW VERSIONS | METADATA OF name",
        "List what exists.",
        "SHOW VERSIONS OF x;",
    ),
    "describe": Usage(
        "DESCRIBE array | model | query", "The dimensions and attributes, or a model's record.", "DESCRIBE x;"
    ),
    "explain": Usage(
        "EXPLAIN [ANALYZE] statement",
        "The plan. ANALYZE also runs the statement, and adds what was measured.",
        "EXPLAIN ANALYZE FROM CP(x, rank => 2);",
    ),
    **dict.fromkeys(
        ("begin", "start", "commit", "rollback", "abort"),
        Usage(
            "BEGIN | START TRANSACTION\nCOMMIT\nROLLBACK | ABORT",
            "Make several statements one write, which others see whole or not at all.",
            "BEGIN;\nUPDATE a SET v = 0;\nDROP MODEL m;\nROLLBACK;\n"
            "START TRANSACTION;\nDELETE FROM a;\nABORT;\nBEGIN;\nDROP MODEL m;\nCOMMIT;",
        ),
    ),
    "set": Usage("SET setting = value", "Change a setting of this connection.", "SET memory_limit = '1GB';"),
    "vacuum": Usage(
        "VACUUM [name] [KEEP count]",
        "Free unused space and, with KEEP, discard all but the newest versions.",
        "VACUUM x KEEP 1;",
    ),
}
