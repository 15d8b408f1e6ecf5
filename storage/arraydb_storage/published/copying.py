"""Publishing a database to a bucket, and restoring or checking one that is published."""

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, cast

from xxhash import xxh3_64_hexdigest

from ..bucket.services import service_of
from ..catalog.folder_paths import ARRAYS
from ..catalog.records import Head, Transaction, Tree
from ..errors import ConflictError, CorruptionError, io_errors
from ..maintenance.backup import copy_arrays, refuse_damage
from ..maintenance.check import Damage, check_array, streams_by_segment
from ..maintenance.survey import Report, SurveyedArray, survey
from ..segments.commit_record import Commit
from ..segments.segment import UNMAPPED, SegmentPath
from .catalog import PublishedCatalog
from .manifest import MANIFEST, PART_BYTES, Entry, Index, StoredSegment, array_url, encode_manifest, encoded

Options = Mapping[str, Any] | None
_INLINE_BYTES = 1 << 12
"""An index that is no larger goes into the manifest, which saves a request for each small array."""
_DOWNLOAD_MEMORY = 1 << 27


def publish(database: str | os.PathLike[str], url: str, options: Options = None) -> Report:
    """Send what the URL lacks of all versions of all arrays, as of one moment. It is verified before it is sent."""
    report, bucket = Report(), _Bucket(url, options)
    with io_errors(f"publish {database}"), survey(database, report) as arrays:
        refuse_damage(report, salvage=False)
        entries = {array.name: bucket.add(array, report) for array in arrays}
        bucket.finish(entries)
    return report


def restore(url: str, target: str | os.PathLike[str], options: Options = None, *, salvage: bool = False) -> Report:
    """Copy a published database to a new folder, and verify it there."""
    report = Report()
    with io_errors(f"restore {url} to {target}"):
        copy_arrays(_arrays(url, options, report), target, 0o777, report, salvage)
    return report


def check_published(url: str, options: Options = None) -> Report:
    """Download all of a published database, and report what is damaged."""
    report = Report()
    for array in _arrays(url, options, report):
        check_array(array, report)
    return report


def _arrays(url: str, options: Options, report: Report) -> list[SurveyedArray]:
    catalog, found = PublishedCatalog(url, options, None, _DOWNLOAD_MEMORY), []
    for name, head in catalog.run(Transaction.heads).items():
        history = partial(catalog.run, partial(Transaction.history, name=name, head=head))
        try:
            found.append(SurveyedArray(name, catalog.folder(head.identity), history))
        except CorruptionError as error:
            report.damaged[name] = [str(error)]
    return found


class _Bucket:
    """The place that a database is being published to."""

    def __init__(self, url: str, options: Options) -> None:
        self._service, self._url = service_of(url, options, writing=True)
        listing = self._service.call(self._service.listing(self._url), "list", self._url)
        self._present = listing or {}
        own = f"{self._url}/{ARRAYS}/", f"{self._url}/{MANIFEST}"
        if other := next((each for each in self._present if not (each.startswith(own[0]) or each == own[1])), None):
            raise ConflictError(f"{self._url} holds other objects, such as {other}; publish to a place of its own")
        if own[1] in self._present:
            PublishedCatalog(url, options, None, _DOWNLOAD_MEMORY)  # It refuses a newer format and a foreign file.
        self._uncompacted = {
            x[1]: int(x[2]) for each in self._present if (x := re.fullmatch(r"(.*/\w+)-(\d+)\.0", each))
        }
        """The sizes of the segments that were sent as they were first written."""
        self._parts: dict[str, tuple[str, int]] = {}
        self._indexes: dict[str, bytes] = {}

    def add(self, array: SurveyedArray, report: Report) -> Entry:
        history = array.history()
        oldest, latest = history[0].version, history[-1].version
        folder, segments, new = array_url(self._url, latest.identity), {}, set()
        for name in streams_by_segment(history):
            segments[name] = stored = self._stored(folder, name, path := array.folder.segment(name))
            for url, offset in stored.parts(folder).items():
                if url not in self._present:
                    self._parts[url] = path, offset
                    new.add(name)
        if (damage := Damage(array.folder, history, only=new)).problems:
            report.damaged[array.name] = damage.describe()
            refuse_damage(report, salvage=False)
        report.sound[array.name] = len(history)
        head, index = Head(latest.identity, latest.number, oldest.number), Index(_records(history), segments)
        if len(data := encoded(index)) <= _INLINE_BYTES:
            return Entry(head, index)
        if (url := f"{folder}/{(name := xxh3_64_hexdigest(data) + '.index')}") not in self._present:
            self._indexes[url] = data
        return Entry(head, name)

    def finish(self, entries: dict[str, Entry]) -> None:
        parts = ((url, _read_part(*place)) for url, place in self._parts.items())
        for objects in parts, self._indexes.items(), [(f"{self._url}/{MANIFEST}", encode_manifest(entries))]:
            self._service.call(self._service.put_all(objects), "write", self._url)

    def _stored(self, folder: str, name: str, path: SegmentPath) -> StoredSegment:
        """A segment that was sent before VACUUM compacted it still has all that is needed."""
        if size := self._uncompacted.get(f"{folder}/{name}"):
            sent = StoredSegment(f"{name}-{size}", size, UNMAPPED.hex())
            if sent.parts(folder).keys() <= self._present.keys():
                return sent
        with path.open() as file:
            suffix = "" if file.header == UNMAPPED else f"-{xxh3_64_hexdigest(file.header)}"
            return StoredSegment(f"{name}-{(size := os.path.getsize(path))}{suffix}", size, file.header.hex())


def _read_part(path: str, offset: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(PART_BYTES)


def _records(history: list[Commit]) -> dict[str, str]:
    """The records of the versions and their chunks, without that of the name."""
    transaction = Transaction(cast(Tree, None))
    for version, entries in history:
        transaction.add(version, entries, history[0].version.number)
    return {key.hex(): value.decode() for key, value in transaction.changes.items() if value and key[:1] != b"N"}
