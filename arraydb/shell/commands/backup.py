"""The `arraydb backup` command."""

import sys

import click

import arraydb_storage
from arraydb_storage import Error, QueryError, Report
from arraydb_storage.published.copying import publish, restore
from arraydb_storage.urls import is_url

from ...runtime.printable import printable
from .check import show


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("database")
@click.argument("target")
@click.option("--salvage", is_flag=True, help="Copy what is sound from a damaged database, even without its catalog.")
def backup(database: str, target: str, salvage: bool) -> None:
    """Make the new folder TARGET a verified copy of DATABASE, with all versions, as of one moment.

    If TARGET is a URL, publish the database there, or send what is new. If DATABASE is a URL, restore it.

    The database may be in use. The status is 0 only if every array and model was sound.
    """
    try:
        report = _copy(database, target, salvage)
    except Error as error:
        raise click.ClickException(printable(str(error))) from None
    show(report, "Copied and verified")
    if report.damaged:
        if report.salvaged:
            click.echo(printable(f"Salvaged, as far as stated above: {', '.join(report.salvaged)}."))
        if lost := [name for name in report.damaged if name not in report.salvaged]:
            click.echo(printable(f"Left out: {', '.join(lost)}."))
        sys.exit(1)


def _copy(database: str, target: str, salvage: bool) -> Report:
    if not is_url(target):
        return (restore if is_url(database) else arraydb_storage.backup)(database, target, salvage=salvage)
    if is_url(database) or salvage:
        raise QueryError("copy it to a folder first, and then publish that")
    return publish(database, target)
