"""Framing: how messages travel on the two streams of one Flight DoExchange call.

A message is one frame of `app_metadata`, which holds the length of a JSON header as four bytes, the header, and the
small buffers. Each large buffer, such as a chunk, follows in a frame of its own. Arrow copies a frame as it is written,
so a page of the pool may be reused straight afterwards, which would not be so for a record batch.
"""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow

from arraydb_storage import ConnectionLostError, LimitError
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

MAX_MESSAGE_BYTES = 1_000_000_000
_OWN_FRAME_BYTES = 1 << 15


class Wire:
    def __init__(self, reader: Any, writer: Any) -> None:
        self._reader, self._writer, self._writing = reader, writer, threading.RLock()

    def send(self, head: Sequence[Any], buffers: Sequence[Values] = ()) -> None:
        sizes = [each.size for each in buffers]
        text = json.dumps([sizes, *head], separators=(",", ":")).encode()
        _check_size(len(text) + sum(sizes))
        small = [each.data for each in buffers if each.size < _OWN_FRAME_BYTES]
        first = b"".join([len(text).to_bytes(4, "little"), text, *small])
        frames = list(map(pyarrow.py_buffer, [first, *[each for each in buffers if each.size >= _OWN_FRAME_BYTES]]))
        with self._writing:
            if self._writer is None:
                raise ConnectionLostError("the connection is closed")
            try:
                list(map(self._writer.write_metadata, frames))  # A loop in Python could be cut short by Ctrl-C.
            except (pyarrow.ArrowException, OSError) as error:
                raise ConnectionLostError("the connection was lost") from error

    def recover(self) -> None:
        """Release the write lock after Ctrl-C, which in Python 3.14 can arrive between taking a lock and entering its
        block.
        """
        with suppress(RuntimeError):  # This thread does not hold the lock.
            self._writing.release()

    def __iter__(self) -> Iterator[tuple[list[Any], list[memoryview]]]:
        """Yield each message's header and buffers, until the other side ends its stream."""
        return iter(self._receive, None)  # A generator would hold the last message while it waits for the next.

    def _receive(self) -> tuple[list[Any], list[memoryview]] | None:
        with suppress(StopIteration):
            first = self._frame()
            at = 4 + int.from_bytes(first[:4], "little")
            sizes, *head = json.loads(first[4:at].tobytes())
            _check_size(sum(sizes))
            buffers = []
            for size in sizes:
                buffers.append(first[at : (at := at + size)] if size < _OWN_FRAME_BYTES else self._frame())
            return head, buffers
        return None

    def _frame(self) -> memoryview:
        _check_size(len(frame := memoryview(self._reader.read_chunk().app_metadata)))
        return frame

    def stop_writing(self) -> Any:
        """Refuse further sends, and return the writer the first time.

        A server must not touch the writer once its call has returned.
        """
        with self._writing:
            writer, self._writer = self._writer, None
            return writer


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise LimitError(f"a message of {format_size(size)} passes the limit of {format_size(MAX_MESSAGE_BYTES)}")
