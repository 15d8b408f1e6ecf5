"""Tab completion, based on the words before the cursor and on the arrays that the statement names."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING
from functools import cached_property

from prompt_toolkit.completion import CompleteEvent, Completion, PathCompleter
from prompt_toolkit.document import Document

from arraydb_storage import Error

from ...language.parser import parse
from ...language.schema_parser import CAST_TYPES
from ...language.statement_help import USAGES
from ...language.token_cursor import RESERVED
from ...language.tolerant_scanner import KEYWORDS, Lexeme, lexemes
from ...options import Option
from ...planner.binder.operator_table import OPERATORS
from ..help_pages import CALLS, CLAUSE_OPTIONS, NAMED, OPERATOR_OPTIONS, TOPICS, literal
from ..interpreter import COMMANDS
from .database_names import DatabaseNames, Described

_BEFORE_SOURCES = frozenset({"from", "join", "describe", "copy"})
_BEFORE_NAMES = frozenset({"into", "update", "array", "table", "view", "model", "of", "vacuum", "exists"})
_OPEN_WITH_KEYWORDS = frozenset({"create", "drop", "alter", "rename", "show", "insert", "delete", "refresh"})
_FEW_ARRAYS = 8
_OPERATORS = {f"{name}(": CALLS[name.lower()].meaning for name in (*NAMED["operators"], *NAMED["afl"])}
_FUNCTIONS = {f"{name}(": kind[:-1] for kind in ("aggregates", "functions") for name in NAMED[kind]}


def completions(text: str, cursor: int, names: DatabaseNames) -> Iterator[Completion]:
    statement: list[Lexeme] = []
    for each in lexemes(text):
        if each.start < cursor and (cursor <= each.stop or not each.closed):
            if each.kind == "command":
                return _command(text[each.start : cursor].lstrip(), names)
            if each.kind == "comment":
                return iter(())
        if each.kind in ("end", "command"):
            if each.start >= cursor:
                break
            statement = []
        elif each.kind != "comment":
            statement.append(each)
    before = [each for each in statement if each.start < cursor]
    begun = before and before[-1].kind != "symbol" and cursor <= before[-1].stop
    typed = text[before.pop().start : cursor] if begun else ""
    place = _CursorContext(before, statement, names)
    return _paths(typed[1:]) if typed[:1] == "'" and place.takes_path else _matching(typed, place.offers(typed))


def _command(line: str, names: DatabaseNames) -> Iterator[Completion]:
    name, space, typed = line.partition(" ")
    if not space:
        return _matching(name, {key: each.meaning for key, each in COMMANDS.items()})
    if name == ".read":
        return _paths(typed.lstrip())
    words = TOPICS if name == ".help" else COMMANDS[name].choices if name in COMMANDS else []
    return _matching(typed.lstrip(), _as_names(names.stored) if name == ".schema" else dict.fromkeys(words, ""))


def _matching(typed: str, offers: Described) -> Iterator[Completion]:
    """Yield the offers that begin with the typed text. A name that needs quotes also matches without them."""
    begun = typed.casefold().removeprefix('"')
    for text, meaning in offers.items():
        if text.casefold().removeprefix('"').startswith(begun) and (text + meaning).isprintable():
            yield Completion(text, -len(typed), text.removesuffix("(").strip(), meaning)


def _paths(typed: str) -> Iterator[Completion]:
    found = PathCompleter(expanduser=True).get_completions(Document(typed), CompleteEvent())
    return (each for each in found if each.display_text.isprintable())


def _as_names(names: Described) -> Described:
    return {
        name if name.isidentifier() and name.lower() not in RESERVED else _quoted(name, '"'): meaning
        for name, meaning in names.items()
    }


def _quoted(text: str, quote: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote


def _keywords(words: Iterable[str], typed: str) -> Described:
    return {word.lower() if typed.islower() else word.upper(): "" for word in sorted(words)}


def _following(opening: str) -> list[str]:
    """Return the keywords that the parser accepts after `opening`, or none if it would accept any name there."""

    def passes(word: str) -> bool:
        try:
            parse(text := f"{opening} {word}")
        except Error as error:
            return error.position == len(text)
        return True

    return [] if passes("name") else list(filter(passes, KEYWORDS))


class _CursorContext:
    """The part of a statement before the word that is being typed, and the completions that fit there."""

    def __init__(self, before: list[Lexeme], statement: list[Lexeme], names: DatabaseNames) -> None:
        skipped = next((at for at, each in enumerate(before) if each.key not in ("explain", "analyze")), len(before))
        self._before, self._statement, self._names, self._explained = before[skipped:], statement, names, skipped == 1
        self._keys = [each.key for each in self._before]
        self._last = self._keys[-1] if self._keys else ""
        self._open: list[list[int]] = []
        """For each bracket that is still open, the positions of the bracket and of its commas."""
        for at, key in enumerate(self._keys):
            if key in ("(", "["):
                self._open.append([at])
            elif key in (")", "]", ",") and self._open:
                self._open[-1:] = [[*self._open[-1], at]] * (key == ",")

    @property
    def takes_path(self) -> bool:
        first_argument = self._last == "(" and self._keys[-2:-1] and self._keys[-2] in CALLS
        return bool(self._last in _BEFORE_SOURCES or first_argument or (self._last, self._keys[:1]) == ("to", ["copy"]))

    def offers(self, typed: str) -> Described:
        keys, last = self._keys, self._last
        if not keys:
            return _keywords([*USAGES, *["analyze"] * self._explained], typed) | _OPERATORS
        if last == ".":
            return self._qualified(self._before[-2:][0])
        if (options := self._options()) is not None:
            return options
        if typed[:1] == "'":
            return self._modes()
        if last in _BEFORE_NAMES and not (keys[0] == "alter" and last == "of"):
            kind = last if last in ("array", "view", "model") else ""
            stored = {name: what for name, what in self._names.stored.items() if kind in what}
            return _as_names(stored) | _keywords({"if"} if keys[0] in ("create", "drop") else (), typed)
        if last in _BEFORE_SOURCES or (last == "(" and len(keys) > 1 and keys[-2] in CALLS.keys() - NAMED["functions"]):
            return self._sources() | _keywords({"select"} if last == "(" else (), typed)
        if keys[0] in _OPEN_WITH_KEYWORDS and KEYWORDS.issuperset(keys) and (words := _following(" ".join(keys))):
            return _keywords(words, typed)
        types = dict.fromkeys(CAST_TYPES, "type")
        if last == ":" and not (self._open and keys[self._open[-1][0]] == "["):
            return types
        general = _keywords(KEYWORDS, typed) | _FUNCTIONS | self._sources()
        return self._columns() | (general if typed else {}) | (types if last == "as" and self._open else {})

    def _qualified(self, qualifier: Lexeme) -> Described:
        """Return what may follow `qualifier` and a dot. A qualifier that is not a stored name is taken for an alias."""
        if not (found := self._stored([qualifier])):
            return self._columns()
        members = self._names.members(found[0])
        return _as_names({name: role for name, role in members.items() if role == "part"} or members)

    def _options(self) -> Described | None:
        """Return the options' names or values if one belongs here, and otherwise `None`."""
        keys = self._keys
        if keys[0] == "set":
            return self._option(CLAUSE_OPTIONS["set"], keys[1:], " = ")
        # A list of values may be open inside the call.
        marks = next((each for each in reversed(self._open) if keys[each[0]] == "("), None)
        if not marks or not marks[0]:
            return None
        owner, item = marks[0] - 1, keys[marks[-1] + 1 :]
        given = {keys[at + 1] for at in marks[:-1]}
        if keys[owner] in OPERATOR_OPTIONS and keys[owner - 1 : owner] not in (["array"], ["into"]):
            declared = {key: each for key, each in OPERATOR_OPTIONS[keys[owner]].items() if key not in given}
            positional = len(OPERATORS[keys[owner]].arguments) if keys[owner] in OPERATORS else 1
            if not declared or len(marks) <= positional or (item and item[1:2] != ["=>"]):
                return self._sources() if declared and not item and len(marks) > 1 else None
            # An AFL operator may take more arrays before its options.
            more = {} if item or keys[owner] in OPERATORS else _as_names(self._names.stored)
            return self._option(declared, item, " => ") | more
        if keys[0] == "copy" and self._before[owner].kind == "string":
            clause = f"copy {keys[owner - 1]}"
        else:
            clause = "create array" if keys[0] == "create" and "as" not in keys else ""
        declared = {key: each for key, each in CLAUSE_OPTIONS.get(clause, {}).items() if key not in given}
        return self._option(declared, item, " ") if declared else None

    def _option(self, declared: Mapping[str, Option], item: list[str], then: str) -> Described:
        if not item:
            required_first = sorted(declared, key=lambda name: declared[name].default is not MISSING)
            return {name + then: declared[name].meaning for name in (required_first if then == " => " else declared)}
        if (option := declared.get(item[0])) and option.choices:
            return dict.fromkeys(map(literal, option.choices), "")
        return self._modes() | self._sources() if then == " => " else self._modes()

    def _sources(self) -> Described:
        return _as_names(self._names.stored) | _OPERATORS

    def _modes(self) -> Described:
        return {_quoted(name, "'"): role for name, role in self._members.items() if role == "dimension"}

    def _columns(self) -> Described:
        return _as_names({name: role for name, role in self._members.items() if role != "part"})

    @cached_property
    def _members(self) -> Described:
        """The dimensions and columns of the arrays that the statement names or, before its FROM is typed, of all arrays
        if they are few.
        """
        arrays = [name for name, kind in self._names.stored.items() if not kind.endswith("model")]
        unnamed = arrays if len(arrays) <= _FEW_ARRAYS and self._keys[0] in ("select", "with") else []
        named = self._stored(self._statement) or unnamed
        return {member: role for name in named for member, role in self._names.members(name).items()}

    def _stored(self, words: Iterable[Lexeme]) -> list[str]:
        typed = {each.value.casefold() for each in words if each.kind in ("word", "name")}
        return [name for name in self._names.stored if name.casefold() in typed]
