"""Choosing a way to damage one file of a database. Half of the choices fall on the catalog, most on its structure."""

import os
import struct
from typing import NamedTuple

from arraydb_storage.catalog.lmdb_pages import BRANCH, HEADER, LEAF


class Damage(NamedTuple):
    file: str
    how: str
    offset: int = 0
    data: bytes = b""

    def do(self, database):
        path = database / self.file
        if self.how == "delete":
            path.unlink()
        elif self.how == "truncate":
            os.truncate(path, self.offset)
        else:
            with open(path, "r+b") as file:
                file.seek(self.offset)
                file.write(self.data)

    def __str__(self):
        return f"{self.how} {self.file} at {self.offset} {self.data[:16].hex()}"


class Targets:
    def __init__(self, files):
        self._files = files
        self._groups = [["catalog.mdb"], [name for name in files if name.endswith(".seg")], sorted(files)]
        self._catalog = _structure(files["catalog.mdb"])

    def choose(self, random):
        file = random.choice(random.choices(self._groups, [5, 3, 2])[0])
        old = self._files[file]
        how = random.choices(["bit", "byte", "garble", "zero", "truncate", "delete"], [45, 20, 10, 8, 12, 5])[0]
        if how == "delete" or not old:
            return Damage(file, "delete")
        if file == "catalog.mdb" and random.random() < 0.8:
            offset = random.choice(random.choice(self._catalog))
        else:
            offset = random.randrange(len(old))
        length = min(random.choice([2, 8, 64, 512, 4096]), len(old) - offset)
        data = {
            "bit": bytes([old[offset] ^ 1 << random.randrange(8)]),
            "byte": bytes([old[offset] ^ random.randrange(1, 256)]),
            "garble": random.randbytes(length),
            "zero": bytes(length),
        }
        return Damage(file, how, offset, data.get(how, b""))


def _structure(catalog):
    """Offsets in LMDB's file, in groups that are hit equally often."""
    (size,) = struct.unpack_from("=I", catalog, 40)
    metas = [page + at for page in (0, size) for at in range(152)]
    roots = [page + at for page in (0, size) for at in (80, 128, 136, 144)]  # And the last page and the transaction.
    headers, pointers, sizes, keys, children, values = ([] for _ in range(6))
    for page in range(2 * size, len(catalog), size):
        headers += range(page, page + HEADER.size)
        _, kind, gap = HEADER.unpack_from(catalog, page)
        for at in range(page + HEADER.size, page + gap % 65536, 2) if kind in (BRANCH, LEAF) else ():
            node = page + struct.unpack_from("=H", catalog, at)[0]
            end = node + 8 + struct.unpack_from("=H", catalog, node + 6)[0]
            pointers += [at, at + 1]
            sizes += range(node, node + 8)
            keys += range(node + 8, end)
            children += [node] * (kind == BRANCH)
            values += range(end, min(end + 24, page + size))  # Free pages' numbers, and those of overflow pages.
    return [metas, roots, headers, pointers, sizes, keys, children, values]
