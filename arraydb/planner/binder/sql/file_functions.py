"""DuckDB's `read_csv` and `read_parquet`, as calls of our own `read`. DuckDB itself never opens a file."""

from dataclasses import replace

from arraydb_storage import QueryError

from ....language import syntax

_CSV: syntax.Options = {"format": syntax.Literal("csv"), "matrix": syntax.Literal(False)}
_PARQUET: syntax.Options = {"format": syntax.Literal("parquet")}
FILE_FUNCTIONS = {"read_csv": _CSV, "read_csv_auto": _CSV, "read_parquet": _PARQUET, "parquet_scan": _PARQUET}
"""The options of `read` that each function implies."""
_OUR_NAMES = {"delim": "delimiter", "sep": "delimiter", "nullstr": "missing", "decimal_separator": "decimal"}
_ALWAYS_TRUE = frozenset({"auto_detect", "hive_partitioning", "union_by_name"})


def as_read(call: syntax.Call) -> syntax.Call:
    """An option may be written with `=` too."""
    paths, given = [], list(call.options.items())
    for argument in call.arguments:
        match argument:
            case syntax.Call("=", (syntax.Reference(name, None, None), value)):
                given.append((name.text.lower(), value))
            case syntax.List() if len(argument.items) != 1:
                raise QueryError(f"{call.name} takes one path here; name several files with a glob, or use UNION ALL")
            case _:
                paths.append(argument.items[0] if isinstance(argument, syntax.List) else argument)
    options = dict(FILE_FUNCTIONS[call.name])
    for key, value in given:
        if (key := _OUR_NAMES.get(key, key)) in options:
            raise QueryError(f"{call.name} already has the option {key}")
        if not (key in _ALWAYS_TRUE and value == syntax.Literal(True)):
            options[key] = value
    return replace(call, name="read", arguments=tuple(paths), options=options)
