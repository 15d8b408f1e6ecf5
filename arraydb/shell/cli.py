"""The `arraydb` command."""

import os
import sys
from io import TextIOWrapper
from typing import TextIO

import click

from arraydb_storage import DataError, Error
from arraydb_storage.errors import io_errors

from ..connection import connect
from ..result import Result
from .render import WRITERS, printable


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("database", required=False)
@click.option("-c", "--command", "commands", multiple=True, metavar="SQL", help="Run statements. May be repeated.")
@click.option(
    "-f", "--file", type=click.File(encoding="utf-8-sig"), help="Run the statements in a file, before any -c."
)
@click.option("--format", "style", type=click.Choice(list(WRITERS), case_sensitive=False), default="table")
@click.version_option(package_name="arraydb")
def main(database: str | None, commands: tuple[str, ...], file: TextIO | None, style: str) -> None:
    """Run SQL from -c, -f or standard input on DATABASE, a folder. Without one, the database is temporary."""
    if not commands and file is None:
        if sys.stdin.isatty():
            raise click.UsageError("give statements with -c SQL, with -f FILE or on standard input")
        file = open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False)  # noqa: SIM115
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Labels may be outside the locale's alphabet.
    try:
        scripts = [*([_read(file)] if file else []), *commands]
        with connect(database) as db:
            for result in (result for script in scripts for result in db.script(script)):
                if result.columns:
                    _show(result, style)
    except Error as error:
        raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None
    except KeyboardInterrupt:
        click.echo("Interrupted. The statement changed nothing.", err=True)
        sys.stdout.flush()
        os._exit(130)  # Everything is closed, and an abandoned LAPACK call may still be running.


def _read(file: TextIO) -> str:
    try:
        return file.read()
    except UnicodeDecodeError:
        raise DataError(f"{file.name} is not UTF-8 text") from None


def _show(result: Result, style: str) -> None:
    with io_errors("write the output"):
        try:
            WRITERS[style](result.columns, result, sys.stdout)
            sys.stdout.flush()
        except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
            sys.stdout = None
            sys.exit(1)
