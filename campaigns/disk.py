"""A disk that promises no more than POSIX does, rebuilt from the calls that were made on a real one.

Syncing a file saves its bytes and not its name; syncing a folder saves its own entries and nothing below. Of what is
not saved, a power loss keeps any subset: each sector of each write, each change of length, and each change of an entry.
A rename within a folder is one change, and between folders two. A write through O_DSYNC is saved when it returns.
"""

import os
from collections import defaultdict
from fcntl import F_GETFL, fcntl
from pathlib import Path
from typing import NamedTuple

SECTOR = 512


class Change(NamedTuple):
    node: int
    """A file or a folder. The root is 0."""
    kind: str
    value: object = None


class Disk:
    """`root` is empty at first. Pass `record` every call once it is made."""

    def __init__(self, root):
        self.changes = []
        self._nodes, self._folders, self._count = {os.stat(root).st_ino: 0}, {0}, 0
        self._known = {str(root)}

    def record(self, call):
        if call.kind == "mkdir" or (call.kind == "open" and call.offset & os.O_CREAT and call.path not in self._known):
            self._count += 1  # The system reuses its own numbers.
            self._nodes[os.stat(call.path).st_ino] = self._count
            self._folders |= {self._count} if call.kind == "mkdir" else set()
            self._name({call.path: self._count})
        elif call.kind == "truncate" or (call.kind == "open" and call.offset & os.O_TRUNC):
            self._add(call.path, "length", os.stat(call.path).st_size)
        elif call.kind in ("rename", "link"):
            self._name({call.target: self._node(call.target)} | ({call.path: None} if call.kind == "rename" else {}))
        elif call.kind == "unlink":
            self._name({call.path: None})
        elif call.kind == "fsync":
            self._add(call.path, "sync")
        elif call.kind == "write" and os.fstat(call.descriptor).st_nlink:
            self._write(call)

    def survivors(self, moment, keeps):
        """Paths and their bytes, `None` for a folder, if the power fails after `moment` changes.

        `keeps()` decides on each piece that is not saved.
        """
        past = self.changes[:moment]
        synced = {change.node: at for at, change in enumerate(past) if change.kind == "sync"}
        saved = {at - 1 for at, change in enumerate(past) if change.kind == "synced write"}
        files, folders = defaultdict(bytearray), defaultdict(dict)
        for at, (node, kind, value) in enumerate(past):
            certain = at in saved or at < synced.get(node, 0)
            if kind == "entries" and (certain or keeps()):
                folders[node].update(value)
            elif kind == "length" and (certain or keeps()):
                files[node] = files[node][:value].ljust(value, b"\0")
            elif kind == "write":
                offset, data = value
                if certain or keeps():  # A file may grow although its new sectors never arrive.
                    files[node] = files[node].ljust(offset + len(data), b"\0")
                for sector in range(offset - offset % SECTOR, offset + len(data), SECTOR):
                    if certain or keeps():
                        start, stop = max(sector, offset), min(sector + SECTOR, offset + len(data))
                        files[node] += bytes(max(0, stop - len(files[node])))
                        files[node][start:stop] = data[start - offset : stop - offset]

        def walk(path, folder):
            for name, node in folders[folder].items():
                if node in self._folders:
                    yield path / name, None
                    yield from walk(path / name, node)
                elif node is not None:
                    yield path / name, bytes(files[node])

        return dict(walk(Path(), 0))

    def _node(self, path):
        return self._nodes[os.stat(path).st_ino]

    def _add(self, path, kind, value=None):
        self.changes.append(Change(self._node(path), kind, value))

    def _name(self, nodes):
        by_folder = defaultdict(dict)
        for path, node in nodes.items():
            (self._known.discard if node is None else self._known.add)(path)
            by_folder[os.path.dirname(path)][os.path.basename(path)] = node
        for folder, entries in by_folder.items():
            self._add(folder, "entries", entries)

    def _write(self, call):
        offset = call.offset if call.offset >= 0 else os.lseek(call.descriptor, 0, os.SEEK_CUR) - call.size
        with open(call.path, "rb") as file:
            self._add(call.path, "write", (offset, os.pread(file.fileno(), call.size, offset)))
        if fcntl(call.descriptor, F_GETFL) & os.O_DSYNC:
            self._add(call.path, "synced write")
