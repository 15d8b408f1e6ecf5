"""`Place`, what a path in a statement names: a file, a folder or a glob. This one is on a local disk."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from arraydb_operators.runtime.run import Run

from .paths import dataset_files, matches
from .source import Scratch, Source


class Place:
    versions: dict[str, Any] | None = None
    """At a URL, what tells the objects that were opened from any later versions of them."""

    def __init__(self, path: str, run: Run) -> None:
        self.path, self._scratch = path, Scratch(run.spill_folder)

    def is_file(self) -> bool:
        return os.path.isfile(self.path)

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def matches(self) -> list[str]:
        return matches(self.path)

    def dataset_files(self) -> list[str]:
        return dataset_files(self.path)

    def files(self, paths: Sequence[str], *, in_parts: bool) -> Sequence[Source]:
        """Unless the files will be read `in_parts`, all of each is needed."""
        return [Source(each, self._scratch, alone=len(paths) == 1, folder=False) for each in paths]

    def folders(self, paths: Sequence[str]) -> Sequence[Source]:
        return [Source(each, self._scratch, alone=len(paths) == 1, folder=True) for each in paths]

    def writing(self, *, folder: bool = False) -> AbstractContextManager[str]:
        """Yield the local path to write. What is there at the end of the block is the export."""
        return nullcontext(self.path)
