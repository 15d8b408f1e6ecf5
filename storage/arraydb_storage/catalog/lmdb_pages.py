"""The pages of an LMDB 0.9 file on a 64-bit machine, parsed without trusting any field.

    page      = its number (8 bytes), unused (2), its kind (2), then by kind:
    meta      = unused (4), magic, version, address, map size, the free tree, the main tree, last page, transaction
    branch    = the ends of the free gap (2 + 2), its nodes' offsets (2 each), the gap, nodes: child (6), key size, key
    leaf      = the same, with nodes: value size (4), whether it overflows (2), key size (2), key, value or page
    overflow  = how many pages (4), the value

LMDB follows these offsets and sizes through a memory map unchecked, so one wrong byte can crash the process.
"""

import os
import struct
import sys
from functools import lru_cache
from operator import lt
from typing import NamedTuple

BRANCH, LEAF, OVERFLOW, META = 1, 2, 4, 8
HEADER = struct.Struct("=Q2xHI")
"""A page's number, its kind, and the length of an overflow."""

_GAP, _NODE = struct.Struct("=12xHH"), struct.Struct("=IHH")
_META = struct.Struct("=Q2xH4xII16x" + "IHHQQQ8xQ" * 2 + "QQ")
_MAGIC, _VERSION = 0xBEEFC0DE, 1
_PAGE_SIZES = {1 << bits for bits in range(9, 17)}


class DamageError(Exception):
    """The file is malformed. `Catalog` turns this into a `CorruptionError` that names the file."""


class Root(NamedTuple):
    page: int
    depth: int
    pages: int


class Meta(NamedTuple):
    """Where the trees of one transaction begin. Transactions use the first two pages in turn."""

    transaction: int
    page_size: int
    last_page: int
    free: Root
    main: Root
    raw: bytes


class Overflow(NamedTuple):
    page: int
    size: int


class BTreeNode(NamedTuple):
    """A branch or a leaf. The first key of a branch means nothing."""

    keys: list[bytes]
    children: list[int]
    values: list[bytes | Overflow]


def read_meta(descriptor: int, slot: int, page_size: int) -> Meta:
    raw = os.pread(descriptor, _META.size, slot * page_size)
    if len(raw) < _META.size:
        raise DamageError("it is cut short")
    number, kind, magic, version, *trees, last_page, transaction = _META.unpack(raw)
    size, main_flags = trees[0], trees[8]
    if (number, kind, magic, version, main_flags) != (slot, META, _MAGIC, _VERSION, 0) or size not in _PAGE_SIZES:
        raise DamageError(f"page {slot} is not a meta page")
    if page_size and size != page_size:
        raise DamageError("its meta pages disagree on the size of a page")
    free, main = (Root(tree[6], tree[2], sum(tree[3:6])) for tree in (trees[:7], trees[7:]))
    return Meta(transaction, size, last_page, free, main, raw)


def transaction_in(descriptor: int, slot: int, page_size: int) -> int | None:
    """Read only the transaction number of a meta page, without verifying the page."""
    raw = os.pread(descriptor, 8, slot * page_size + _META.size - 8)
    return int.from_bytes(raw, sys.byteorder) if len(raw) == 8 else None


def newest_meta(descriptor: int) -> Meta:
    even = read_meta(descriptor, 0, 0)
    odd = read_meta(descriptor, 1, even.page_size)
    in_turn = even.transaction % 2 == 0 and abs(even.transaction - odd.transaction) == 1
    if not (in_turn or even.transaction == odd.transaction == 0):
        raise DamageError("its meta pages are out of turn")
    return max(even, odd)


@lru_cache(64)  # A commit leaves most pages near the root as they were.
def parse_node(page: bytes, number: int, kind: int, *, sorted_as_bytes: bool) -> BTreeNode:
    """Parse a branch or a leaf.

    LMDB packs the nodes against the end of their page, so a changed count, offset or size is detected.
    """
    lower, end = _GAP.unpack_from(page)
    malformed = DamageError(f"page {number} is malformed")
    if HEADER.unpack_from(page)[:2] != (number, kind) or lower % 2 or not HEADER.size < lower <= end:
        raise malformed
    node, ends = BTreeNode([], [], []), {}
    try:
        offsets = struct.unpack_from(f"={(lower - HEADER.size) // 2}H", page, HEADER.size)
        for offset in offsets:
            size, flags, key_size = _NODE.unpack_from(page, offset)
            stop = offset + _NODE.size + key_size
            node.keys.append(page[offset + _NODE.size : stop])
            if kind == BRANCH:
                node.children.append(size | flags << 32)
            elif flags == 0:
                node.values.append(page[stop : stop + size])
                stop += size
            elif flags == 1:
                node.values.append(Overflow(struct.unpack_from("=Q", page, stop)[0], size))
                stop += 8
            else:
                raise malformed
            ends[offset] = stop + stop % 2
        for _ in offsets:
            end = ends.pop(end)
    except (struct.error, KeyError):
        raise malformed from None
    keys = node.keys[kind == BRANCH :]
    if end != len(page) or (sorted_as_bytes and not all(map(lt, keys, keys[1:]))):
        raise malformed
    return node
