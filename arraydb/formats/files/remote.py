"""Files, folders and globs that a URL names, and exports to a bucket."""

import asyncio
import glob
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, cast

from arraydb_operators.runtime.run import Run
from arraydb_storage import Error, InputOutputError, Page
from arraydb_storage.bucket.downloads import Downloads, RemoteFile, RemoteRange, RemoteStream
from arraydb_storage.bucket.service import ChangedError, Status
from arraydb_storage.bucket.services import service_of
from arraydb_storage.buffer.read_ahead import READ_AHEAD_BYTES
from arraydb_storage.errors import io_errors
from arraydb_storage.system.files import opened
from arraydb_storage.system.temporary_folder import TemporaryFolder

from .local import Place
from .paths import is_data, natural_key, refuse_table_logs
from .source import Fill, Scratch, Source, failures

_KEPT_BYTES = 1 << 28
"""How much of a source stays on disk. Work that makes many passes copies its input first."""
_HEAD_BYTES, _STATUSES_AT_ONCE = 1 << 15, 64
_ZARR_ROOTS = "zarr.json", ".zgroup", ".zmetadata"


class RemotePlace(Place):
    versions: dict[str, Any]

    def __init__(self, url: str, run: Run, *, writing: bool) -> None:
        self.service, path = service_of(url, run.storage_options, writing=writing)
        super().__init__(path, run)
        self._folder, self.versions = run.spill_folder, {}
        self.downloads = Downloads(self.service, run.spill_folder, run.reservation.pool.capacity // 8, _KEPT_BYTES)
        self._statuses: dict[str, Status | None] = {}

    @cached_property
    def _copies(self) -> TemporaryFolder:
        return TemporaryFolder(self._folder)

    def is_file(self) -> bool:
        self._look_up([self.path])
        return self._statuses[self.path] is not None

    def is_folder(self) -> bool:
        return not self._is_glob and not self.is_file() and bool(self._listing)

    def matches(self) -> list[str]:
        if not self._is_glob or self.is_file():
            return [self.path]
        if not (found := self.service.call(self.service.matches(self.path), "list", self.path)):
            raise InputOutputError(f"no file matches '{self.path}'")
        return sorted(set(found), key=natural_key)

    def dataset_files(self) -> list[str]:
        self._statuses |= self._listing
        names = {url: url[len(self.path) + 1 :].split("/") for url in self._listing}
        refuse_table_logs(self.path, (name for parts in names.values() for name in parts[:-1]))
        if not (found := [url for url, parts in names.items() if all(map(is_data, parts))]):
            raise InputOutputError(f"the folder '{self.path}' holds no files to read")
        return sorted(found, key=natural_key)

    def files(self, paths: Sequence[str], *, in_parts: bool) -> Sequence[Source]:
        self.confirm(f"{self.path}/", list(paths))
        self._look_up(paths)
        sources, room = list(map(self._source, paths)), READ_AHEAD_BYTES
        for source in sources:
            room -= (wanted := min(room, _HEAD_BYTES if in_parts else source.size))
            for page in source.downloads([(0, wanted)]):
                page.prefetch()
        return sources

    def folders(self, paths: Sequence[str]) -> Sequence[Source]:
        return [RemoteFolder(self, url, self._scratch) for url in paths]

    @contextmanager
    def writing(self, *, folder: bool = False) -> Iterator[str]:
        """One object appears at once. A Zarr store does when its root's metadata does, which is therefore sent last."""
        if folder and (self.is_file() or self._listing):
            raise InputOutputError(
                f"cannot write '{self.path}': it exists, and a bucket cannot replace a Zarr store in one step; "
                "delete it, or use another URL"
            )
        local = self._copies.path / posixpath.basename(self.path)
        try:
            yield str(local)
            if folder:
                self._upload_store(local)
            else:
                self.service.call(self.service.put_files({self.path: str(local)}), "write", self.path)
        finally:
            self._copies.delete()

    def _source(self, url: str) -> Source:
        if (status := self._statuses[url]) is None:
            raise InputOutputError(f"cannot read '{url}': it does not exist")
        self.confirm(url, status.tag)
        if status.size is not None:
            return RemoteSource(self, url, self._scratch, RemoteFile(self.downloads, url, status.size, status.tag))
        self.service.call(self.service.save(url, path := self.path_of_copy()), "read", url)
        return _Downloaded(self, url, self._scratch, path)

    def confirm(self, url: str, version: Any) -> None:
        if self.versions.setdefault(url, version) != version:
            raise ChangedError.of(url)

    def path_of_copy(self) -> str:
        return str(self._copies.path / os.urandom(8).hex())

    def _upload_store(self, local: Path) -> None:
        files = {f"{self.path}/{each.relative_to(local)}": str(each) for each in local.rglob("*") if each.is_file()}
        roots = [{url: files.pop(url)} for name in _ZARR_ROOTS if (url := f"{self.path}/{name}") in files]
        try:
            for some in files, *roots:
                self.service.call(self.service.put_files(some), "write", self.path)
        except BaseException:
            with suppress(Error):  # The error that matters is the one that led here.
                sent = [url for some in (*reversed(roots), files) for url in some]
                self.service.call(self.service.delete(sent), "delete", self.path)
            raise

    @property
    def _is_glob(self) -> bool:
        key = self.path.split("/", 3)[3:]  # A host may have brackets.
        return bool(key) and glob.escape(key[0]) != key[0]

    @cached_property
    def _listing(self) -> dict[str, Status]:
        return self.service.call(self.service.listing(self.path), "list", self.path) or {}

    def _look_up(self, urls: Sequence[str]) -> None:
        async def statuses(some: list[str]) -> list[Status | None]:
            return await asyncio.gather(*map(self.service.status, some))

        unknown = [url for url in urls if url not in self._statuses]
        for start in range(0, len(unknown), _STATUSES_AT_ONCE):
            some = unknown[start : start + _STATUSES_AT_ONCE]
            self._statuses.update(zip(some, self.service.call(statuses(some), "read", self.path), strict=True))


class RemoteFolder(Source):
    """A Zarr store, whose objects are read one by one."""

    is_local = False

    def __init__(self, place: RemotePlace, url: str, scratch: Scratch) -> None:
        self.place, self.path, self.scratch = place, url, scratch

    @contextmanager
    def reading(self) -> Iterator[None]:
        with failures("read", self.path):
            yield


class RemoteSource(RemoteFolder):
    """One version of a remote file. It is read by ranges, and downloaded whole for a library that needs a path."""

    def __init__(self, place: RemotePlace, url: str, scratch: Scratch, file: RemoteFile) -> None:
        super().__init__(place, url, scratch)
        self.size, self._file = file.size, file

    @cached_property
    def absolute(self) -> str:
        path = self.place.path_of_copy()
        with io_errors(f"keep a copy of '{self.path}'"), open(path, "wb") as file:
            self._file.save(file)
        return path

    def seekable(self) -> BinaryIO:
        return cast(BinaryIO, RemoteStream(self._file))

    @contextmanager
    def descriptor(self) -> Iterator[int]:
        with self.reading(), opened(self.absolute) as descriptor:
            yield descriptor

    @contextmanager
    def reader(self) -> Iterator[Fill]:
        with super().reader() if self._is_copied else nullcontext(self._file.read_into) as fill:
            yield fill

    def downloads(self, spans: Iterable[tuple[int, int]]) -> Iterable[Page]:
        return () if self._is_copied else (RemoteRange(self._file, *span) for span in spans)

    @property
    def _is_copied(self) -> bool:
        return "absolute" in vars(self)


class _Downloaded(Source):
    """The copy of a file whose server does not send parts of files."""

    is_local = False

    def __init__(self, place: RemotePlace, url: str, scratch: Scratch, copy: str) -> None:
        super().__init__(copy, scratch, alone=False, folder=False)
        self.path, self._place = url, place  # The copy lasts as long as the place.
