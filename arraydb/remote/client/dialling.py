"""Opening a Flight connection to a server: checking the URL, the token and the certificate, and wording failures."""

import ipaddress
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pyarrow import ArrowException, flight

from arraydb_storage import AccessError, ConnectionLostError, Error, QueryError
from arraydb_storage.errors import io_errors

from ..protocol.channel import FORKED

DEFAULT_PORT = 8815
_dialled_from: set[int] = set()
"""The process that started gRPC. Its threads do not survive a fork, and a child would wait for them for ever."""


def dial(url: str, token: str | None, tls_ca: str | os.PathLike[str] | None) -> tuple[flight.FlightClient, Any, Any]:
    """Return a connection, and the reader and the writer of a DoExchange call on it."""
    try:
        parts = urlsplit(url)
        scheme, host, port = parts.scheme, parts.hostname, parts.port or DEFAULT_PORT
    except ValueError:
        scheme, host = "", None
    if scheme not in ("grpc", "grpc+tls") or not host or "@" in url or parts.path.strip("/") or parts.query:
        raise QueryError("a server's URL is grpc://HOST:PORT or grpc+tls://HOST:PORT")
    if scheme == "grpc" and not _is_loopback(host):
        raise AccessError(f"the token would reach {host} unencrypted; use grpc+tls://, or an SSH tunnel to localhost")
    token = os.environ.get("ARRAYDB_TOKEN") if token is None else token
    if not token or not isinstance(token, str) or not (token.strip().isascii() and token.strip().isprintable()):
        raise AccessError("a server needs its token; pass token=..., or set ARRAYDB_TOKEN")
    roots = _certificates(tls_ca) if tls_ca else None
    location = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    # gRPC would send even loopback traffic, and the token with it, through a proxy that the environment names.
    direct = [("grpc.enable_http_proxy", 0)] if _is_loopback(host) else []
    options = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {token.strip()}".encode())])
    if _dialled_from - {os.getpid()}:
        raise ConnectionLostError(FORKED)
    _dialled_from.add(os.getpid())
    try:
        connection = flight.FlightClient(location, tls_root_certs=roots, generic_options=direct)
        writer, reader = connection.do_exchange(flight.FlightDescriptor.for_command(b"arraydb"), options)
    except (ArrowException, OSError) as error:
        raise failure(error, url) from None
    return connection, reader, writer


def failure(error: Exception, url: str) -> Error:
    if isinstance(error, flight.FlightUnauthenticatedError):
        return AccessError(f"the server at {url} refused the token")
    cause = str(error).partition("with message: ")[2] or str(error)
    cause = cause.partition(". gRPC client debug")[0].partition(". Detail:")[0].rpartition("last error: ")[2]
    return ConnectionLostError(f"the connection to {url} failed: {cause}")


def _certificates(path: Any) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise QueryError("tls_ca is the path of a certificate's file")
    with io_errors(f"read the certificate {path}"):
        text = Path(path).expanduser().read_bytes()
    if b"CERTIFICATE-----" not in text:
        raise QueryError(f"{path} holds no certificate; tls_ca needs one in PEM")
    return text


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
