"""Rewriting the AFL operators that change or describe the database, such as `store`, as the equivalent statements."""

from dataclasses import replace

from arraydb_storage import QueryError

from . import syntax
from .statement_help import Usage
from .syntax import Call, Literal, Name, Reference

LISTS = ("arrays", "models", "operators", "aggregates", "functions", "types")
STATEMENTS = {
    "store": Usage(
        "store(array, name)",
        "Create an array, or write a version that has these cells alone.",
        "store(transpose(a), b);",
    ),
    "insert": Usage(
        "insert(array, name)",
        "Write these cells, and keep the others.",
        "insert(build(<v: double> [i=0:0; j=0:3], 0), a);",
    ),
    "remove": Usage("remove(name)", "Delete every version of an array or a model.", "remove(a);"),
    "rename": Usage("rename(name, new_name)", "Give an array or a model another name.", "rename(a, b);"),
    "list": Usage(
        f"list([{' | '.join(map(repr, LISTS))}])", "List what exists, by default the arrays.", "list('functions');"
    ),
    "show": Usage("show(array)", "The dimensions and attributes.", "show(x);"),
    "versions": Usage("versions(name)", "The versions of an array or a model.", "versions(x);"),
}


def as_statement(statement: syntax.Statement) -> syntax.Statement:
    match statement:
        case syntax.Explain(inner) if isinstance(planned := as_statement(inner), syntax.Planned):
            return replace(statement, statement=planned)
        case syntax.Query(Call(name, arguments) as call) if name in STATEMENTS:
            if call != Call(name, arguments) or (found := _statement(name, arguments)) is None:
                raise QueryError(f"{name}: the arguments are wrong; write {STATEMENTS[name].written}")
            return found
    return statement


def _statement(name: str, arguments: tuple[syntax.Expression, ...]) -> syntax.Statement | None:
    match name, arguments:
        case "store" | "insert", (source, Reference(target, None, None)):
            return syntax.Put(target, source, clears=name == "store")
        case "remove", (Reference(target, None, None),):
            return syntax.Drop("", target)
        case "rename", (Reference(target, None, None), Reference(Name() as to, None, None)):
            return syntax.Rename(target, to)
        case "versions", (Reference(target, None, None),):
            return syntax.Show("versions", target)
        case "show", (source,):
            return syntax.Describe(source)
        case "list", ():
            return syntax.Show("arrays")
        case "list", (Literal(str(subject)),) if subject.lower() in LISTS:
            return syntax.Show(subject.lower())
    return None
