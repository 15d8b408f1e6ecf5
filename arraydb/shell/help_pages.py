"""The pages of `.help`, generated from the declarations of statements, operators, options and settings."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import MISSING
from textwrap import indent, wrap

from arraydb_operators.expressions.functions import FUNCTIONS
from arraydb_operators.relational.aggregates.functions import AGGREGATES
from arraydb_storage import NotFoundError
from arraydb_storage.errors import suggest

from ..execution.writes.create import ArrayOptions
from ..execution.writes.imports import ImportOptions
from ..formats import ReadOptions, WriteOptions
from ..language.statement_help import SAMPLES, USAGES, Usage
from ..models.plots.options import PlotOptions
from ..options import NoOptions, Option, declarations
from ..planner.binder.afl import AFL
from ..planner.binder.operator_table import OPERATORS
from ..runtime.settings import Settings

CLAUSE_OPTIONS = {
    "create array": declarations(ArrayOptions),
    "copy from": declarations(ImportOptions, ReadOptions),
    "copy to": declarations(WriteOptions, PlotOptions),
    "set": declarations(Settings),
}
OPERATOR_OPTIONS = {name: declarations(each.options) for name, each in OPERATORS.items()} | {
    name: declarations(each.options or NoOptions) for name, each in AFL.items()
}


def _call(name: str) -> str:
    options = OPERATOR_OPTIONS[name]
    required = [f"{key} => ..." for key, each in options.items() if each.default is MISSING]
    others = " [, option => value, ...]" * (len(required) < len(options))
    return f"{name.upper()}({', '.join([*OPERATORS[name].arguments, *required])}{others})"


CALLS = {name: Usage(_call(name), each.meaning, each.example) for name, each in OPERATORS.items()} | {
    name: Usage(each.usage, each.meaning, each.example) for name, each in AFL.items()
}
NAMED = {
    "statements": [name.upper() for name in USAGES],
    "operators": [name.upper() for name in OPERATORS],
    "afl": list(AFL),
    "aggregates": sorted(AGGREGATES),
    "functions": sorted(filter(str.isidentifier, FUNCTIONS)),
}
TOPICS = sorted({*USAGES, *CALLS, *NAMED, "settings", "samples"})


def overview(commands: Mapping[str, str], width: int) -> Iterator[str]:
    yield from _definitions(commands.items(), width)
    yield ""
    yield "Topics, as in .help cp"
    topics = {name: " ".join(NAMED[name]) for name in ("statements", "operators", "afl")}
    yield from _definitions([*topics.items(), ("others", "settings functions aggregates samples")], width)


def page(topic: str, width: int) -> Iterator[str]:
    """Yield the lines of help on a topic.

    A name such as `insert`, which is a statement and an operator, gets both entries.
    """
    if (topic := topic.lower()) not in TOPICS:
        hint = "; .help functions and .help aggregates list those" if topic in FUNCTIONS | AGGREGATES else ""
        raise NotFoundError(f"there is no help on '{topic}'{hint or suggest(topic, TOPICS)}")
    if topic == "samples":
        yield from SAMPLES.split("\n")
    elif topic == "settings":
        yield from _options(CLAUSE_OPTIONS["set"], width, "automatic")
    elif topic in NAMED:
        usages = USAGES if topic == "statements" else CALLS
        if topic in ("functions", "aggregates"):
            yield from wrap(" ".join(NAMED[topic]), width)
        else:
            yield from _definitions([(name, usages[name.lower()].meaning) for name in NAMED[topic]], width)
    if topic in USAGES:
        clauses = {f"Options of {key.upper()}": each for key, each in CLAUSE_OPTIONS.items() if key.startswith(topic)}
        yield from _entry(USAGES[topic], {} if topic == "set" else clauses, width)
        yield from ["", ".help settings lists the settings."] * (topic == "set") + [""] * (topic in CALLS)
    if topic in CALLS:
        yield from _entry(CALLS[topic], {"Options": OPERATOR_OPTIONS[topic]}, width)


def literal(value: object) -> str:
    """Return an option's choice or default as it is written in SQL."""
    return str(value).lower() if isinstance(value, bool) else repr(value)


def _entry(usage: Usage, options: Mapping[str, Mapping[str, Option]], width: int) -> Iterator[str]:
    for form in usage.written.split("\n"):
        yield from wrap(form, width, subsequent_indent="    ")
    yield from ["", *wrap(usage.meaning, width)]
    for heading, declared in options.items():
        if declared:
            yield from ["", heading, *_options(declared, width, "required")]
    yield from ["", "Example, on the arrays of .help samples", *indent(usage.example, "  ").split("\n")]


def _options(declared: Mapping[str, Option], width: int, without_default: str) -> Iterator[str]:
    def described(option: Option) -> str:
        choices = ", ".join(repr(each) for each in option.choices if isinstance(each, str))
        default = without_default if option.default is MISSING else f"default {literal(option.default)}"
        return option.meaning + f": {choices}" * bool(choices) + f" ({default})" * (option.default not in (None, ()))

    required_first = sorted(declared.items(), key=lambda item: item[1].default is not MISSING)
    return _definitions([(name, described(each)) for name, each in required_first], width)


def _definitions(entries: Collection[tuple[str, str]], width: int) -> Iterator[str]:
    margin = max(len(term) for term, _ in entries) + 4
    for term, meaning in entries:
        yield from wrap(meaning, width, initial_indent=f"  {term}".ljust(margin), subsequent_indent=" " * margin)
