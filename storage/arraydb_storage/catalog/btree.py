"""Reading one committed state of the catalog's B-tree directly from the LMDB file, verifying each page that is visited.

LMDB has no checksums, so it does no searching for us, and writes only where this has been first. An answer rests on:

- each page on the way is well formed, is not free, and has its keys within the bounds that its parent gives;
- a value is sealed with its key;
- a key is absent only if the sealed records on both sides of it are neighbours;
- the tree holds the number of its transaction, so an earlier root cannot pass for this one.
"""

import os
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from ..grid import ceil_div
from ..system.checksummed_files import unseal
from .lmdb_pages import (
    BRANCH,
    HEADER,
    LEAF,
    OVERFLOW,
    BTreeNode,
    DamageError,
    Meta,
    Overflow,
    parse_node,
    transaction_in,
)

STAMP = b"T"
"""The key of the transaction's number."""
_BEYOND = b"\xff"  # No key starts with it.
_KEPT, _KEPT_VALUE_BYTES = 512, 256
_MARGIN = 8


def stamp(transaction: int) -> bytes:
    return struct.pack(">Q", transaction)


class _Subtree(NamedTuple):
    """A page, the number of levels from it down to the leaves, and the half-open range of its keys."""

    page: int
    depth: int
    low: bytes
    high: bytes

    def child(self, branch: BTreeNode, at: int) -> "_Subtree":
        high = branch.keys[at + 1] if at + 1 < len(branch.keys) else self.high
        return _Subtree(branch.children[at], self.depth - 1, branch.keys[at] if at else self.low, high)


class BTree:
    """The records of one transaction.

    Any fault raises `DamageError`. So do two later commits, unless the caller keeps writers out.
    """

    def __init__(self, descriptor: int, meta: Meta, digest: bytes | None) -> None:
        """`digest` is the value that `self.digest` had just after the commit, if that is known."""
        self.transaction = meta.transaction
        self._descriptor, self._meta = descriptor, meta
        self._root = _Subtree(meta.main.page, meta.main.depth, b"", _BEYOND)
        self._nodes: dict[int, BTreeNode] = {}
        self._found: dict[bytes, bytes | None] = {}
        self._size = os.fstat(descriptor).st_size
        self._free = np.zeros(min(meta.last_page + 1, self._size // meta.page_size), bool)
        self._free_count = 0
        self.digest = self._read_free_list()
        """A checksum of the meta page and the list of free pages, whose damage nothing else would reveal."""
        if digest not in (None, self.digest):
            raise DamageError("its meta page or its list of free pages fails its checksum")
        if self.get(STAMP) != (stamp(self.transaction) if self.transaction else None):
            raise DamageError(f"it has lost transaction {self.transaction}")

    def is_newest(self) -> bool:
        """Whether no later commit exists. A later one would have overwritten the other meta page."""
        other = transaction_in(self._descriptor, 1 - self.transaction % 2, self._meta.page_size)
        return other == max(0, self.transaction - 1)

    def get(self, key: bytes) -> bytes | None:
        if key in self._found:
            return self._found[key]
        found, value = next(self.scan(key), (None, b""))
        if len(value) <= _KEPT_VALUE_BYTES:
            if len(self._found) > _KEPT:
                self._found.clear()
            self._found[key] = value if found == key else None
        return value if found == key else None

    def has(self, key: bytes) -> bool:
        """Whether the key exists. This avoids reading its value, which may be long."""
        return (bool(self._root.depth) and key in self._leaf(key)[1].keys) or self.get(key) is not None

    def scan(self, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The records from `start` on."""
        if not self._root.depth:
            return
        place, leaf = self._leaf(start)
        first = bisect_left(leaf.keys, start)
        if leaf.keys[first : first + 1] != [start]:  # The record before may be the wanted one, under a damaged key.
            if first:
                self._record(leaf, first - 1)
            elif place.low:
                self._record(self._leaf(place.low, before=True)[1], -1)
        while True:
            for at in range(first, len(leaf.keys)):
                yield self._record(leaf, at)
            if place.high == _BEYOND:
                return
            (place, leaf), first = self._leaf(place.high), 0

    def verify_changes(self, keys: Sequence[bytes], deleted: Sequence[bytes]) -> None:
        """Visit what LMDB will touch to change some keys, of which it deletes some. Both lists are sorted."""
        following = b""
        for key in keys:
            if key >= following:
                following = next(self.scan(key), (_BEYOND,))[0]
        # A page that empties borrows from its neighbours or merges with them, and a branch then seeks its least key.
        level = [self._root] if deleted and self._root.depth else []
        while level:
            children = self._below(level)
            lows, least = [child.low for child in children], {place.low for place in level}
            hits = {bisect_right(lows, key) - 1 for key in deleted}
            near = {at for hit in hits for at in range(hit - _MARGIN, hit + _MARGIN + 1)}
            level = [child for at, child in enumerate(children) if at in near or child.low in least]

    def verify(self) -> None:
        """Verify every page in use, and every record."""
        meta = self._meta
        for _ in self.scan(b""):
            pass
        if 2 + meta.free.pages + meta.main.pages + self._free_count != meta.last_page + 1:
            raise DamageError("its pages in use and its free pages do not add up")

    def _below(self, level: list[_Subtree]) -> list[_Subtree]:
        nodes = zip(level, map(self._node, level), strict=True)
        return [place.child(node, at) for place, node in nodes for at in range(len(node.children))]

    def _leaf(self, key: bytes, *, before: bool = False) -> tuple[_Subtree, BTreeNode]:
        place, search = self._root, bisect_left if before else bisect_right
        while (node := self._node(place)).children:
            place = place.child(node, search(node.keys, key, 1) - 1)
        return place, node

    def _node(self, place: _Subtree) -> BTreeNode:
        number, depth, low, high = place
        if (node := self._nodes.get(number)) is None:
            if len(self._nodes) > _KEPT:
                self._nodes.clear()
            page = self._read(number, self._meta.page_size)
            node = self._nodes[number] = parse_node(page, number, BRANCH if depth > 1 else LEAF, sorted_as_bytes=True)
        keys, is_branch = node.keys, bool(node.children)
        if is_branch != (depth > 1) or (len(keys) > is_branch and not (low <= keys[is_branch] and keys[-1] < high)):
            raise DamageError(f"page {number} is out of place")
        return node

    def _record(self, leaf: BTreeNode, at: int) -> tuple[bytes, bytes]:
        key, sealed = leaf.keys[at], leaf.values[at]
        if isinstance(sealed, Overflow):
            sealed = self._overflow(sealed, exact=True)[HEADER.size :]
        if (value := unseal(key, sealed)) is None:
            raise DamageError("a record fails its checksum")
        return key, value

    def _overflow(self, value: Overflow, *, exact: bool) -> bytes:
        """Read an overflow value with its page header.

        Only a list of free pages may be shorter than its pages allow.
        """
        data = self._read(value.page, HEADER.size + value.size)
        number, kind, pages = HEADER.unpack_from(data)
        spare = pages - ceil_div(len(data), self._meta.page_size)
        if (number, kind) != (value.page, OVERFLOW) or spare < 0 or (exact and spare):
            raise DamageError(f"page {value.page} is malformed")
        return data

    def _read(self, number: int, size: int) -> bytes:
        """A sound file may end before its last page, if that is free."""
        start = number * self._meta.page_size
        if not 2 <= number < len(self._free) or start + size > self._size:
            raise DamageError(f"page {number} lies outside it")
        if self._free[number]:
            raise DamageError(f"page {number} is both free and in use")
        data = b""
        while len(data) < size:
            if not (more := os.pread(self._descriptor, size - len(data), start + len(data))):
                raise DamageError("it is cut short")
            data += more
        # LMDB spares the pages of its last two transactions, so these are intact for as long as their meta page is.
        if transaction_in(self._descriptor, self.transaction % 2, self._meta.page_size) != self.transaction:
            raise DamageError(f"it has lost transaction {self.transaction}")
        return data

    def _read_free_list(self) -> bytes:
        root, digest, lists = self._meta.free, xxh3_64(self._meta.raw), []
        level = [root.page]
        for depth in range(root.depth, 0, -1):
            numbers, level = level, []
            for number in numbers:
                digest.update(page := self._read(number, self._meta.page_size))
                node = parse_node(page, number, BRANCH if depth > 1 else LEAF, sorted_as_bytes=False)
                level += node.children
                for value in node.values:
                    if isinstance(value, Overflow):
                        digest.update(data := self._overflow(value, exact=False))
                        value = data[HEADER.size :]
                    lists.append(value[8 : 8 + 8 * int.from_bytes(value[:8], "little")])
            if len(set(level)) < len(level):
                raise DamageError("its list of free pages is malformed")
        free = np.frombuffer(b"".join([each[: len(each) // 8 * 8] for each in lists]), np.uint64)
        self._free[free[free < len(self._free)]] = True
        self._free_count = len(free)
        return digest.digest()
