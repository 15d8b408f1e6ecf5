"""The `arraydb backup` command."""

import sys
from pathlib import Path

import click

import arraydb_storage
from arraydb_storage import Error

from ...runtime.printable import printable
from .check import show


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("database", type=click.Path(path_type=Path))
@click.argument("target", type=click.Path(path_type=Path))
@click.option("--salvage", is_flag=True, help="Copy what is sound from a damaged database, even without its catalog.")
def backup(database: Path, target: Path, salvage: bool) -> None:
    """Make the new folder TARGET a verified copy of DATABASE, with all versions, as of one moment.

    The database may be in use. The status is 0 only if every array and model was sound.
    """
    try:
        report = arraydb_storage.backup(database, target, salvage=salvage)
    except Error as error:
        raise click.ClickException(printable(str(error))) from None
    show(report, "Copied and verified")
    if report.damaged:
        if report.salvaged:
            click.echo(printable(f"Salvaged, as far as stated above: {', '.join(report.salvaged)}."))
        if lost := [name for name in report.damaged if name not in report.salvaged]:
            click.echo(printable(f"Left out: {', '.join(lost)}."))
        sys.exit(1)
