"""The AFL operators that change the database or describe it, as the statements that they are."""

from dataclasses import replace

from arraydb_storage import QueryError

from . import syntax
from .syntax import Call, Literal, Name, Reference

LISTS = ("arrays", "models", "operators", "aggregates", "functions", "types")
STATEMENTS = {
    "store": "store(array, name)",
    "insert": "insert(array, name)",
    "remove": "remove(name)",
    "rename": "rename(name, new_name)",
    "list": f"list([{' | '.join(map(repr, LISTS))}])",
    "show": "show(array)",
    "versions": "versions(name)",
}
"""How each is written."""


def as_statement(statement: syntax.Statement) -> syntax.Statement:
    match statement:
        case syntax.Explain(inner) if isinstance(planned := as_statement(inner), syntax.Planned):
            return replace(statement, statement=planned)
        case syntax.Query(Call(name, arguments) as call) if name in STATEMENTS:
            if call != Call(name, arguments) or (found := _statement(name, arguments)) is None:
                raise QueryError(f"{name}: the arguments are wrong; write {STATEMENTS[name]}")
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
