"""Web servers, which can be read but not listed or written.

The requests are made on fsspec's session. Its own reads neither try again nor check that the server sent the range and
the version that were asked for.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from ..errors import QueryError
from .service import ChangedError, Service, Status

_Read = Callable[[Any], Awaitable[bytes]]
_TRIES, _FIRST_PAUSE, _LONGEST_PAUSE, _SILENCE_SECONDS = 5, 0.1, 15.0, 60
_TEMPORARY = 408, 429, 500, 502, 503, 504
OPTIONS = "headers", "auth", "ssl", "proxy", "timeout", "allow_redirects", "cookies"
"""The options of a request. They also apply to a web server when they are given without the name of its scheme."""


class RangesIgnoredError(Exception):
    """The server sends only whole files."""


class Web(Service):
    """The user and the query string of the URL that it is made from go with every request."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        parts = urlsplit(url)
        self._user, self._query = parts.netloc.rpartition("@")[0], parts.query

    async def status(self, url: str) -> Status | None:
        """It asks for one byte, since a signed URL does not allow HEAD. The size is `None` if ranges do not work."""
        try:
            return (await self.get(url, range(1)))[1]
        except FileNotFoundError:
            return None
        except RangesIgnoredError:
            return Status(None, "")

    async def get(self, url: str, span: range | None = None, tag: str = "") -> tuple[bytes, Status]:
        return await self._with_retries(url, span, tag, lambda reply: reply.read())

    async def save(self, url: str, path: str) -> None:
        async def write(reply: Any) -> bytes:
            with open(path, "wb") as file:
                async for piece in reply.content.iter_any():
                    file.write(piece)
            return b""

        await self._with_retries(url, None, "", write)

    async def _with_retries(self, url: str, span: range | None, tag: str, read: _Read) -> tuple[bytes, Status]:
        import aiohttp  # Deferred: it comes with an extra.

        pause = _FIRST_PAUSE
        for _ in range(_TRIES - 1):
            try:
                return await self._once(url, span, tag, read)
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError, BlockingIOError) as error:
                await asyncio.sleep(min(_LONGEST_PAUSE, max(pause, getattr(error, "retry_after", 0))))
                pause *= 2
        return await self._once(url, span, tag, read)

    async def _once(self, url: str, span: range | None, tag: str, read: _Read) -> tuple[bytes, Status]:
        import aiohttp
        import yarl

        timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        request = {"timeout": timeout} if "timeout" not in self._options.get("client_kwargs", ()) else {}
        request |= {name: value for name, value in self._options.items() if name != "client_kwargs"}
        headers = {**self._options.get("headers", {}), "Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}
        address = yarl.URL(url.replace("://", f"://{self._user}@", 1) if self._user else url)
        if self._query:  # A signature covers the query string exactly as it is spelled.
            address = yarl.URL(f"{address}?{self._query}", encoded=True)
        async with (await self.files.set_session()).get(address, **{**request, "headers": headers}) as reply:
            if span and reply.status == 416:  # The object is empty, or has become shorter.
                return b"", Status(0, "")
            _check(reply)
            status = _status(reply)
            if tag and status.tag != tag:
                raise ChangedError.of(url)
            if span and not reply.headers.get("Content-Range", "").startswith(f"bytes {span.start}-"):
                raise RangesIgnoredError("the server does not send parts of a file")
            return await read(reply), status

    async def listing(self, prefix: str, most: int | None = None) -> dict[str, Status] | None:
        return None

    async def children(self, prefix: str) -> list[str]:
        raise _not_listed(prefix)

    async def matches(self, pattern: str) -> list[str]:
        raise _not_listed(pattern)

    def _secrets(self, options: Mapping[str, Any]) -> Iterator[str]:
        yield from (self._query, self._user, *super()._secrets(options))


class _BusyError(BlockingIOError):
    retry_after = 0


def _check(reply: Any) -> None:
    answer = f"the server answered {reply.status} {reply.reason}"
    if reply.status in _TEMPORARY:
        error, wait = _BusyError(answer), reply.headers.get("Retry-After", "")
        error.retry_after = int(wait) if wait.isdecimal() else 0
        raise error
    if reply.status not in (200, 206):
        raise {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}.get(reply.status, OSError)(answer)


def _status(reply: Any) -> Status:
    headers = reply.headers
    total = headers.get("Content-Range", "").rpartition("/")[2]
    size = int(total) if total.isdecimal() else reply.content_length
    modified, now = (headers.get(name) for name in ("Last-Modified", "Date"))
    tag = f"{headers.get('ETag') or modified or ''} {size}"
    return Status(size, tag, *(each and parsedate_to_datetime(each).timestamp() for each in (modified, now)))


def _not_listed(url: str) -> QueryError:
    return QueryError(
        f"cannot list '{url}': a web server does not say which files it has; "
        "name one file, or a Zarr store with consolidated metadata"
    )
