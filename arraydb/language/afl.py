"""The AFL operators that change the database or describe it, as the statements that they are."""

from dataclasses import replace

from arraydb_storage import QueryError

from . import syntax
from .syntax import Call, Literal, Name, Reference

USAGE = {
    "store": "store(array, name)",
    "insert": "insert(array, name)",
    "remove": "remove(name)",
    "rename": "rename(name, new_name)",
    "list": "list('arrays') or list('models')",
    "show": "show(array)",
    "versions": "versions(name)",
}


def as_statement(statement: syntax.Statement) -> syntax.Statement:
    match statement:
        case syntax.Explain(inner) if isinstance(planned := as_statement(inner), syntax.Planned):
            return replace(statement, statement=planned)
        case syntax.Query(Call(name, arguments, options)) if name in USAGE:
            names = [
                each.name if isinstance(each, Reference) and each == Reference(each.name) else None
                for each in arguments
            ]
            match name, names, bool(options):
                case "store", [_, Name() as target], False:
                    return syntax.Create("array", target, arguments[0], replace=True)
                case "insert", [_, Name() as target], False:
                    return syntax.Insert(target, syntax.Select((syntax.Star(),), arguments[0]))
                case "remove", [Name() as target], False:
                    return syntax.Drop("", target)
                case "rename", [Name() as target, Name() as to], False:
                    return syntax.Rename(target, to)
                case "versions", [Name() as target], False:
                    return syntax.Show("versions", target)
                case "show", [_], False:
                    return syntax.Describe(arguments[0])
                case "list", _, False if arguments in ((), (Literal("arrays"),), (Literal("models"),)):
                    return syntax.Show("models" if arguments == (Literal("models"),) else "arrays")
            raise QueryError(f"{name} is written as {USAGE[name]}")
    return statement
