"""Running statements and dot commands, whether they are typed, piped or in a file."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import get_terminal_size
from textwrap import wrap
from time import perf_counter
from typing import NamedTuple, TextIO

import click

from arraydb_storage import DataError, Error, LimitError, QueryError
from arraydb_storage.errors import io_errors, suggest

from ..api.connection import Connection
from ..api.result import Result
from ..language.tolerant_scanner import lexemes
from ..runtime.printable import printable
from ..runtime.progress import one_bar
from .output.writers import WRITERS

_DEEPEST_READ = 16
_DOT_LINE = re.compile(r"^[ \t]*\.", re.MULTILINE)


class Quit(BaseException):
    """Ends the shell, also from inside nested `.read` commands."""


class Interpreter:
    def __init__(self, db: Connection, mode: str) -> None:
        self.db, self._mode = db, mode
        self._timed, self._depth = False, 0
        self._most_rows: int | None = None
        self._notices = _Notices()
        self._place: tuple[str, int] | None = None
        """The text that is running, and how many of its statements are done."""

    def run(self, text: str) -> None:
        """Run the statements and dot commands in a text, stopping at the first error."""
        start = 0
        for each in lexemes(text) if _DOT_LINE.search(text) else ():
            if each.kind == "command":
                self._statements(text, start, each.start)
                self._command(each.text)
                start = each.stop
        self._statements(text, start, len(text))

    def report(self, error: Error) -> None:
        """Print an error that `run` raised, and point at its place in the text."""
        from .error_excerpt import excerpt  # Deferred for start-up time.

        _say(f"Error: {error}", "red")
        for line in excerpt(error, *self._place, get_terminal_size().columns) if self._place else ():
            click.echo(line, err=True)

    @contextmanager
    def showing_notices(self) -> Iterator[None]:
        logger = logging.getLogger("arraydb")
        logger.addHandler(self._notices)
        try:
            yield
        finally:
            logger.removeHandler(self._notices)

    def _statements(self, text: str, start: int, stop: int) -> None:
        if text[start:stop].strip():
            # Blank lines keep the errors' line numbers right.
            sql = "\n" * text.count("\n", 0, start) + text[start:stop]
            self._place, began = (sql, 0), perf_counter()
            self._notices.told.clear()
            for done, result in enumerate(_each_with_one_bar(self.db.script(sql)), 1):
                self._show(result)
                if self._timed:
                    click.secho(f"Time: {perf_counter() - began:.3f} s", dim=True, err=True)
                self._place, began = (sql, done), perf_counter()
                self._notices.told.clear()
        self._place = None

    def _show(self, result: Result) -> None:
        with io_errors("write the output"):
            try:
                if self._mode == "table" and sys.stdout.isatty():
                    from .output.screen import show  # Deferred for start-up time.

                    show(result, self._most_rows, self._notices.told)
                elif result.columns:
                    WRITERS[self._mode](result, sys.stdout)
                sys.stdout.flush()
            except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
                sys.stdout = None
                sys.exit(1)

    def _command(self, line: str) -> None:
        name, argument = [*line.strip().split(maxsplit=1), ""][:2]
        name, argument = name.lower().removesuffix(";"), argument.removesuffix(";").strip()
        if name not in COMMANDS:
            raise QueryError(f"there is no command '{name}'{suggest(name, COMMANDS)}")
        command = COMMANDS[name]
        if command.choices and (argument := argument.lower()) not in command.choices:
            raise QueryError(f"write {name} {command.argument}")
        if (argument and not command.argument) or (not argument and command.argument[:1].isupper()):
            raise QueryError(f"write {name} {command.argument}".strip())
        command.run(self, argument)

    def _help(self, topic: str) -> None:
        from . import help_pages as manual  # Deferred for start-up time.

        width = min(100, get_terminal_size().columns)
        commands = {f"{name} {each.argument}": each.meaning for name, each in COMMANDS.items()}
        if (dotted := "." + topic.lower().removeprefix(".")) in COMMANDS and topic.lower() not in manual.TOPICS:
            click.echo(f"{dotted} {COMMANDS[dotted].argument}\n\n{COMMANDS[dotted].meaning}")
        else:
            click.echo("\n".join(manual.page(topic, width) if topic else manual.overview(commands, width)))

    def _set_mode(self, mode: str) -> None:
        self._mode = mode

    def _set_timer(self, state: str) -> None:
        self._timed = state == "on"

    def _set_most_rows(self, count: str) -> None:
        if count and not re.fullmatch(r"[1-9][0-9]{0,4}", count):
            raise QueryError(f".maxrows takes a number from 1 to 99999, not '{count}'")
        self._most_rows = int(count) if count else None

    def _tables(self, _: str) -> None:
        self.run("SHOW TABLES")
        if (models := self.db.sql("SHOW MODELS")).fetchone():
            self._show(models)

    def _schema(self, name: str) -> None:
        self.run(f"DESCRIBE {name}" if name else "SHOW TABLES")

    def _read(self, path: str) -> None:
        if self._depth == _DEEPEST_READ:
            raise LimitError(f".read passes the limit of {_DEEPEST_READ} files inside one another")
        path = path[1:-1] if path[0] == path[-1] and path[0] in "'\"" else path
        with io_errors(f"read '{path}'"), Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = read_script(file)
        self._depth += 1
        try:
            self.run(text)
        finally:
            self._depth -= 1

    def _quit(self, _: str) -> None:
        raise Quit


class Command(NamedTuple):
    argument: str
    meaning: str
    run: Callable[[Interpreter, str], None]

    @property
    def choices(self) -> list[str]:
        return self.argument.split("|") if "|" in self.argument else []


COMMANDS = {
    ".help": Command("[TOPIC]", "This list, or help with an example", Interpreter._help),
    ".tables": Command("", "List the arrays, tables, views and models", Interpreter._tables),
    ".schema": Command("[NAME]", "Describe what has that name, or list all schemas", Interpreter._schema),
    ".mode": Command("|".join(WRITERS), "How results are shown", Interpreter._set_mode),
    ".maxrows": Command("[COUNT]", "The rows to show; by default, a windowful", Interpreter._set_most_rows),
    ".timer": Command("on|off", "Show how long each statement takes", Interpreter._set_timer),
    ".read": Command("FILE", "Run the statements and commands in a file", Interpreter._read),
    ".quit": Command("", "Leave, as Ctrl-D does", Interpreter._quit),
    ".exit": Command("", "The same", Interpreter._quit),
}


def _each_with_one_bar(results: Iterator[Result]) -> Iterator[Result]:
    while True:
        with one_bar():
            result = next(results, None)
        if result is None:
            return
        yield result


def read_script(file: TextIO) -> str:
    try:
        return file.read()
    except UnicodeDecodeError:
        raise DataError(f"{file.name} is not UTF-8 text") from None


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.told: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.told.append(record.getMessage())
        _say(f"Notice: {self.told[-1]}", "yellow")


def _say(message: str, colour: str) -> None:
    """Print a message on standard error.

    `sys.stderr` is looked up each time, since a progress bar replaces it while it shows.
    """
    lines = [printable(message)]
    if sys.stderr.isatty():
        lines = wrap(lines[0], get_terminal_size().columns, subsequent_indent="  ", break_on_hyphens=False)
    click.secho("\n".join(lines), sys.stderr, fg=colour)
