"""Access control: the address on which the server listens, TLS, and the token that every call must carry."""

import hmac
import ipaddress
import os
import re
import secrets
import socket
import ssl
import stat
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyarrow import flight

from arraydb_storage import DataError, QueryError
from arraydb_storage.errors import io_errors
from arraydb_storage.system.files import sync

TOKEN_VARIABLE = "ARRAYDB_TOKEN"


@dataclass(frozen=True)
class Address:
    host: str
    number: str
    """What `host` resolved to. The server binds this, so that it listens on the very address that was checked."""
    port: int
    tls: flight.CertKeyPair | None

    @classmethod
    def checked(cls, host: str, port: int, certificate: Path | None = None, key: Path | None = None) -> "Address":
        """Return the address if it is free, and the token would not cross a network unencrypted."""
        tls, host = _read_tls(certificate, key), host.strip("[]")
        with io_errors(f"listen on {host}, port {port}"):
            try:
                family, *_, place = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            except UnicodeError:
                raise QueryError(f"{host!r} is not the name of a host") from None
            if tls is None and not ipaddress.ip_address(place[0]).is_loopback:
                raise QueryError(f"{host} is not a loopback address, so it needs TLS; give --tls-cert and --tls-key")
            socket.create_server(place, family=family).close()  # gRPC would say only that it did not start.
        return cls(host, str(place[0]), port, tls)

    def url(self, host: str, port: int) -> str:
        return f"grpc{'+tls' if self.tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"


def _read_tls(certificate: Path | None, key: Path | None) -> flight.CertKeyPair | None:
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise QueryError("TLS needs both --tls-cert and --tls-key")
    with io_errors("read the TLS certificate and key"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except ssl.SSLError:
            raise DataError(f"{certificate} and {key} are not a certificate and its unencrypted key, in PEM") from None
        return flight.CertKeyPair(certificate.read_bytes(), key.read_bytes())


def server_token(database: Path) -> str:
    """Return the token from the environment, or else from the database's folder, where it is created on first use."""
    given, file = os.environ.get(TOKEN_VARIABLE), database / "token"
    token = given or _kept_token(file)
    if not re.fullmatch(r"[!-~]+", token):
        raise DataError(f"the token in {TOKEN_VARIABLE if given else file} must be printable ASCII without spaces")
    return token


def _kept_token(file: Path) -> str:
    with io_errors(f"keep the token in {file}"):
        if not file.exists():
            # A hard link makes the file appear complete, and if two servers start at once, the first one wins.
            with tempfile.NamedTemporaryFile("w", dir=file.parent) as new, suppress(FileExistsError):
                print(secrets.token_urlsafe(32), file=new, flush=True)
                sync(new.fileno())
                os.link(new.name, file)
        with file.open(errors="replace") as kept:
            status = os.fstat(kept.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                raise DataError(f"other users have access to {file}; delete it to get a new token, or chmod 600 it")
            return kept.read().strip()


class TokenCheck(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    """Middleware that refuses every call without the right token."""

    def __init__(self, token: str) -> None:
        super().__init__()
        self._token = token.encode()

    def start_call(self, info: flight.CallInfo, headers: Mapping[str, Sequence[str]]) -> None:
        scheme, _, offered = next(iter(headers.get("authorization", ())), "").partition(" ")
        if scheme.lower() != "bearer":
            raise flight.FlightUnauthenticatedError("this server needs its token, as 'authorization: Bearer TOKEN'")
        if not hmac.compare_digest(offered.strip().encode(), self._token):
            raise flight.FlightUnauthenticatedError("the token is wrong")
