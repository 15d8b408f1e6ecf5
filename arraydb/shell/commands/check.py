"""The `arraydb check` command."""

import sys

import click

import arraydb_storage
from arraydb_storage import Error, Report
from arraydb_storage.published.copying import check_published
from arraydb_storage.urls import is_url

from ...runtime.printable import printable


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("database")
def check(database: str) -> None:
    """Verify the catalog and every version of every array and model in DATABASE, a folder or a published URL.

    It names what is damaged, and then exits with status 1. The database may be in use.
    """
    try:
        report = (check_published if is_url(database) else arraydb_storage.check)(database)
    except Error as error:
        raise click.ClickException(printable(str(error))) from None
    show(report, "Sound")
    if not report.ok:
        click.echo("To copy out what is sound: arraydb backup --salvage DATABASE TARGET")
        sys.exit(1)


def show(report: Report, verdict: str) -> None:
    for fault in report.faults:
        click.echo(printable(f"Damaged: {fault}"))
    for name, problems in report.damaged.items():
        for problem in problems:
            click.echo(printable(f"Damaged '{name}': {problem}"))
    counts = f"{len(report.sound)} of {len(report.sound) + len(report.damaged)} arrays and models"
    versions = sum(report.sound.values())
    click.echo(f"{verdict}: {counts}, with {versions} version{'s' * (versions != 1)}.")
