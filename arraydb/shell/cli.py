"""The entry point of the `arraydb` command, which opens a shell, runs a script, or hands over to a subcommand."""

import atexit
import gc
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper
from typing import Any, NoReturn, TextIO

import click

from arraydb_storage import Error
from arraydb_storage.urls import redacted

from ..connecting import connect
from ..runtime.printable import printable
from .interpreter import Interpreter, Quit, read_script
from .output.writers import WRITERS

_ADDRESS = re.compile(r"[\w.-]+:[0-9]+")
SUBCOMMANDS = {
    "backup": "Make a verified copy of a database, or salvage a damaged one.",
    "check": "Verify a database, and name what is damaged.",
    "serve": "Serve a database to other programs and machines.",
}
"""Each subcommand is defined in the module of its name in `commands/`, which is imported only to run it."""


def main(arguments: list[str] | None = None) -> None:
    atexit.register(gc.freeze)  # Collecting every module at exit would add a tenth to a short command's time.
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and (name := arguments[0]) in SUBCOMMANDS:
        getattr(import_module(f".commands.{name}", __package__), name)(arguments[1:], f"arraydb {name}")
    else:
        shell(arguments, "arraydb")


class _Shell(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands, as in arraydb COMMAND --help"):
            formatter.write_dl(list(SUBCOMMANDS.items()))


@click.command(cls=_Shell, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("database", required=False)
@click.option("-c", "--command", "commands", multiple=True, metavar="SQL", help="Run statements. May be repeated.")
@click.option(
    "-f", "--file", type=click.File(encoding="utf-8-sig"), help="Run the statements in a file, before any -c."
)
@click.option(
    "--format",
    "mode",
    type=click.Choice(list(WRITERS), case_sensitive=False),
    default="table",
    help="How results are shown.",
)
@click.option("--tls-ca", type=click.Path(exists=True, dir_okay=False), help="Trust a server that this CA signed.")
@click.version_option(package_name="arraydb")
def shell(database: str | None, commands: tuple[str, ...], file: TextIO | None, mode: str, tls_ca: str | None) -> None:
    """Open a shell on DATABASE, a folder or the URL of a server or a bucket, or run SQL from -c, -f or standard input.

    Without DATABASE, the database is temporary.
    """
    gc.set_threshold(20_000)  # Imports make many objects and no garbage, so a short command need not collect at all.
    database = None if database == ":memory:" else database
    if database and _ADDRESS.fullmatch(database) and not os.path.exists(database):
        raise click.UsageError(f"write grpc://{database} for a server, or ./{database} for a new database")
    if not commands and file is None and not sys.stdin.isatty():
        file = open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False)  # noqa: SIM115
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Labels may be outside the locale's alphabet.
    trusted: dict[str, Any] = {"tls_ca": tls_ca} if tls_ca else {}
    try:
        scripts = [*([read_script(file)] if file else []), *commands]
        with connect(database, **trusted) as db:
            interpreter = Interpreter(db, mode)
            with interpreter.showing_notices():
                if scripts:
                    _run(interpreter, scripts)
                    return
                interrupted = _converse(interpreter, database)
    except Error as error:
        raise click.ClickException(printable(str(error))) from None
    except KeyboardInterrupt:
        click.echo("Interrupted. The statement changed nothing.", err=True)
        _leave_at_once(130)
    if interrupted:
        _leave_at_once(0)


def _run(interpreter: Interpreter, scripts: list[str]) -> None:
    try:
        with suppress(Quit):
            for script in scripts:
                interpreter.run(script)
    except Error as error:
        interpreter.report(error)
        sys.exit(1)


def _converse(interpreter: Interpreter, database: str | None) -> bool:
    """Run the interactive prompt, and return whether any statement was interrupted."""
    from .prompt.repl import Repl  # Deferred for start-up time.

    place = printable(redacted(database)) if database else "a temporary database"
    click.echo(f"Connected to {place}. End a statement with ; or type .help", err=True)
    repl = Repl(interpreter)
    with suppress(Quit):
        repl.run()
    return repl.interrupted


def _leave_at_once(status: int) -> NoReturn:
    """Exit without waiting for threads. The database is closed, but an interrupted LAPACK call may still be running."""
    sys.stdout.flush()
    os._exit(status)
