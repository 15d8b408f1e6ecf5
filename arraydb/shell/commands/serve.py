"""The `arraydb serve` command."""

import logging
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from select import select
from typing import Any

import click

from arraydb_storage import Error
from arraydb_storage.urls import is_url, redacted

from ...runtime.printable import printable
from ...runtime.resident_memory import return_free_memory, use_one_heap
from ...runtime.settings import Settings

_GRACE_SECONDS, _TIDY_SECONDS = 6.0, 0.25
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_log = logging.getLogger("arraydb.server")


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("database", type=click.Path(file_okay=False))
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs TLS.")
@click.option("--port", type=click.IntRange(0, 65535), default=8815, show_default=True, help="0 picks a free one.")
@click.option("--tls-cert", type=_FILE, help="The certificate chain, in PEM.")
@click.option("--tls-key", type=_FILE, help="Its private key, in PEM.")
@click.option("--read-only", is_flag=True, help="Refuse every write.")
@click.option(
    "--files",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Let clients read and write the files in this folder.",
)
@click.option("--urls", multiple=True, metavar="PREFIX", help="Let clients use the URLs under this. May be repeated.")
@click.option("--temp-directory", metavar="FOLDER", help="Where spilled pages and downloads go.")
@click.option("--memory-limit", metavar="SIZE", help="For all connections together, such as 8GB.")
@click.option("--threads", type=int, help="The most that a statement may use.")
@click.option("--device", metavar="cpu|cuda", help="Where CP and TUCKER run.")
@click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler, for the work of all clients.")
def serve(
    database: str,
    host: str,
    port: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    read_only: bool,
    files: Path | None,
    urls: tuple[str, ...],
    cluster: str | None,
    **settings: Any,
) -> None:
    """Serve DATABASE, a folder or a published URL, over Arrow Flight SQL until SIGTERM or Ctrl-C.

    Clients need the token: ARRAYDB_TOKEN if that is set, and otherwise the one that is kept in DATABASE/token.
    """
    use_one_heap()
    # Deferred for start-up time, and because pyarrow must be imported after `use_one_heap`.
    from ...remote.server.access import Address, server_token
    from ...remote.server.flight_server import Server
    from ...remote.server.shared_database import SharedDatabase
    from ...remote.server.shared_folder import ServerFolder

    if is_url(database) and not os.environ.get("ARRAYDB_TOKEN"):
        raise click.UsageError("a published database has no folder to keep a token in; set ARRAYDB_TOKEN")
    own = Path(database).expanduser().absolute()
    with _stop_signals() as wait:
        try:
            address = Address.checked(host, port, tls_cert, tls_key)
            folder = ServerFolder(files, [own, *filter(None, [tls_key])], read_only, urls)
            shared = SharedDatabase(
                database if is_url(database) else own, Settings.of(settings), folder, read_only, cluster
            )
            token = server_token(own)
            _start_log(token)
            server = Server(shared, address, token, read_only=read_only)
        except Error as error:
            raise click.ClickException(printable(str(error))) from None
        click.echo(f"Listening on {server.url}")
        while (stop := wait(_TIDY_SECONDS)) is None:
            return_free_memory()
        _log.info("stopping on %s", stop.name)
        if not server.stop(_GRACE_SECONDS):
            _log.warning("stopped without waiting longer for the calls that are still open")
            os._exit(0)  # gRPC would wait for them at exit. A write that has not committed leaves nothing behind.
        _log.info("stopped")


@contextmanager
def _stop_signals() -> Iterator[Callable[[float], signal.Signals | None]]:
    """Yield a function that waits some seconds for SIGTERM or SIGINT.

    A socket wakes it, whichever thread gets the signal.
    """
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        earlier = signal.set_wakeup_fd(writer.fileno())
        handlers = {each: signal.signal(each, lambda *_: None) for each in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield lambda seconds: signal.Signals(reader.recv(1)[0]) if select([reader], [], [], seconds)[0] else None
        finally:
            signal.set_wakeup_fd(earlier)
            for each, handler in handlers.items():
                signal.signal(each, handler)


class _LogFormat(logging.Formatter):
    """Escapes control characters and hides the token, since clients choose much of what is logged."""

    def __init__(self, token: str) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self._token = token

    def formatException(self, error: Any) -> str:
        """The server hides tracebacks from its clients by `sys.tracebacklimit`, which must not apply to its log."""
        return "".join(traceback.format_exception(*error, limit=sys.maxsize)).rstrip()

    def format(self, record: logging.LogRecord) -> str:
        lines = redacted(super().format(record)).replace(self._token, "[token]").split("\n")
        return "\n    ".join(map(printable, lines))


def _start_log(token: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormat(token))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    _log.setLevel(logging.INFO)
