"""Recovering an array's versions from its folder alone, for when the catalog is damaged or lost.

Each segment has the record of its commit, and the `head` note has the last rename, drop or discard. VACUUM deletes the
records of discarded versions with their segments, so it first writes `oldest`: a sealed commit record of the oldest
version that it keeps, with the entries of all its chunks. A version is rebuilt only from an unbroken chain of records.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..catalog.sidecar_files import HeadNote
from ..errors import CorruptionError, InputOutputError
from ..segments.commit_record import Commit, squashed
from ..segments.segment import SegmentPath
from ..system.checksummed_files import read_sealed, replace_sealed


def read_oldest(folder: Path) -> Commit | None:
    return Commit.decode(record) if (record := read_sealed(folder / "oldest")) else None


def write_oldest(folder: Path, whole: Commit) -> None:
    with suppress(CorruptionError):
        if (known := read_oldest(folder)) and known.version.number == whole.version.number:
            return
    replace_sealed(folder / "oldest", whole.encode())


class SurvivingRecords:
    """What can still be read of the records and notes in an array's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, found = folder, []
        self.note: HeadNote | None = None
        self._whole: Commit | None = None
        with suppress(CorruptionError, OSError):
            self.note = HeadNote.read(folder)
        with suppress(CorruptionError, OSError):
            self._whole = read_oldest(folder)
        self._segments = list(folder.glob("*.seg"))
        for path in list(self._segments):
            with suppress(CorruptionError, InputOutputError), SegmentPath(path).open() as file:
                if record := file.record():
                    found.append(Commit.decode(record))
                else:  # A write of a transaction, whose record is in a later segment if it committed.
                    self._segments.remove(path)
        # Of two with one number, the earlier was left by a writer that was killed during its commit.
        self._commits = {each.version.number: each for each in sorted(found, key=lambda each: each.version.committed)}

    @property
    def name(self) -> str:
        """The array's name. It is empty if the array was dropped, or never wrote a segment."""
        if self.note:
            return self.note.name
        if self._commits:
            return self._commits[max(self._commits)].version.name
        return self._folder.name if self._segments else ""

    def history(self, name: str) -> list[Commit]:
        """Return the array's commits, in the same form as `Transaction.history`."""
        latest, oldest, _ = self.note or (1, 1, "")
        oldest = max(oldest, self._whole.version.number if self._whole else 1)
        latest, commits = max(latest, oldest, *self._commits), dict(self._commits)
        if self._whole:
            commits[self._whole.version.number] = self._whole

        def record(number: int) -> Commit:
            if number not in commits:
                raise CorruptionError(f"the commit record of version {number} in {self._folder} is missing or damaged")
            return commits[number]

        chain = [record(oldest)]
        while chain[-1] is not self._whole and (version := chain[-1].version).number > version.base:
            chain.append(record(version.number - 1))
        whole = squashed(chain[::-1])
        if len(whole.entries) != sum(whole.version.chunks.values()):  # A salvage writes records that tell no erasures.
            raise CorruptionError(f"the commit records in {self._folder} do not add up to version {oldest}")
        history = [whole, *map(record, range(oldest + 1, latest + 1))]
        return [Commit(replace(version, name=name), entries) for version, entries in history]
