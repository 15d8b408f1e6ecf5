"""`Service`, the requests that every kind of object store answers, as fsspec's own interface makes them."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from ..cancel import POLL_SECONDS, check_cancelled
from ..errors import AccessError, DataError, Error, InputOutputError, QueryError
from ..urls import scheme_of

T = TypeVar("T")
_UPLOADS_AT_ONCE = 4


class Status(NamedTuple):
    """What a server says of an object."""

    size: int | None
    tag: str
    """It changes whenever the object does. It is empty if the server gives none."""
    modified: float | None = None
    now: float | None = None
    """The server's own time, with which `modified` can be compared."""


class ChangedError(DataError):
    is_final = True

    @classmethod
    def of(cls, url: str) -> "ChangedError":
        return cls(f"'{url}' has changed since it was opened; run the query again")


class Service:
    """A connection to an object store. The URLs that its methods take hold no secrets.

    The coroutines run on fsspec's event loop, through `start`. They raise the library's errors, which `result` turns
    into ours.
    """

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.scheme, self._options = scheme_of(url), options

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "files"}

    @cached_property
    def files(self) -> Any:
        """The fsspec file system."""
        try:
            import fsspec  # Deferred: it comes with an extra.

            return fsspec.filesystem(self.scheme, **{**self._options, "use_listings_cache": False})
        except ImportError as error:
            raise QueryError(
                f"a {self.scheme}:// URL needs an extra; run pip install '.[cloud]' in the folder of arraydb's source"
            ) from error

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        try:
            return asyncio.run_coroutine_threadsafe(work, self.files.loop)
        except BaseException:
            work.close()
            raise

    def result(self, future: Future[T], verb: str, url: str) -> T:
        while not (future.done() or wait([future], POLL_SECONDS).done):
            check_cancelled()
        with self.failures(verb, url):
            return future.result()

    def call(self, work: Coroutine[Any, Any, T], verb: str, url: str) -> T:
        with self.failures(verb, url):
            future = self.start(work)
        try:
            return self.result(future, verb, url)
        finally:
            future.cancel()

    @contextmanager
    def failures(self, verb: str, url: str) -> Iterator[None]:
        """The library's error is not chained, since its text and its traceback may hold credentials."""
        try:
            yield
        except Error:
            raise
        except Exception as error:
            kind = AccessError if isinstance(error, PermissionError) else InputOutputError
            cause = "it does not exist" if isinstance(error, FileNotFoundError) else str(error) or type(error).__name__
            for secret in filter(None, self._secrets(self._options)):
                cause = cause.replace(secret, "[hidden]")
            raise kind(f"cannot {verb} '{url}': {cause}") from None

    def _secrets(self, options: Mapping[str, Any]) -> Iterator[str]:
        for name, value in options.items():
            if isinstance(value, Mapping):
                yield from self._secrets(value)
            elif isinstance(value, str) and len(value) > 3 and name not in ("endpoint_url", "region_name"):
                yield value

    async def status(self, url: str) -> Status | None:
        """Return `None` unless the URL is that of an object."""
        try:
            found = await self.files._info(url)
        except FileNotFoundError:
            return None
        return self._status(found) if found["type"] == "file" else None

    async def get(self, url: str, span: range | None = None, tag: str = "") -> tuple[bytes, Status]:
        """Read an object or a part of it. If it no longer has the `tag`, raise `ChangedError`."""
        if (before := Status(None, tag) if tag else await self.status(url)) is None:
            raise FileNotFoundError(url)
        ends = {"start": span.start, "end": span.stop} if span else {}
        data, after = await self.files._cat_file(url, **ends), await self.status(url)
        if after is None or before.tag != after.tag:
            raise ChangedError.of(url)
        return data, after

    async def get_if_present(self, url: str) -> bytes | None:
        try:
            return (await self.get(url))[0]
        except FileNotFoundError:
            return None

    async def save(self, url: str, path: str) -> None:
        """Download a whole object to a local file, in one request."""
        await self.files._get_file(url, path)

    async def listing(self, prefix: str, most: int | None = None) -> dict[str, Status] | None:
        """The objects under a prefix, by their URLs. Return `None` if there may be more than `most`."""
        return None if most else self._by_url(await self.files._find(prefix, detail=True))

    async def children(self, prefix: str) -> list[str]:
        """The names of the objects and folders directly under a prefix."""
        return [each.rstrip("/").rpartition("/")[2] for each in await self.files._ls(prefix, detail=False)]

    async def matches(self, pattern: str) -> list[str]:
        return [f"{self.scheme}://{each.rstrip('/')}" for each in await self.files._glob(pattern)]

    async def put_files(self, files: Mapping[str, str]) -> None:
        """Upload local files, which are given by their URLs. Each appears whole or not at all."""
        await _several_at_once(self._put_file(url, path) for url, path in files.items())

    async def put_all(self, objects: Iterable[tuple[str, bytes]]) -> None:
        """Upload bytes by their URLs. The next is asked for only when it can be sent."""
        await _several_at_once(self.files._pipe_file(url, data) for url, data in objects)

    async def delete(self, urls: Iterable[str]) -> None:
        for url in urls:
            await self.files._rm_file(url)

    async def _put_file(self, url: str, path: str) -> None:
        await self.files._put_file(path, url)

    def _by_url(self, found: Mapping[str, Mapping[str, Any]]) -> dict[str, Status]:
        files = ((name, each) for name, each in found.items() if each["type"] == "file" and not name.endswith("/"))
        return {f"{self.scheme}://{name}": self._status(each) for name, each in files}

    @staticmethod
    def _status(found: Mapping[str, Any]) -> Status:
        return Status(found["size"], str(found.get("ETag") or found.get("etag") or ""))


async def _several_at_once(uploads: Iterator[Coroutine[Any, Any, None]]) -> None:
    async def one_by_one() -> None:
        for upload in uploads:
            await upload

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_UPLOADS_AT_ONCE):
                group.create_task(one_by_one())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
