"""Remote calls in both directions over one connection, with cancellation and keep-alive pings.

The client calls the server. While it waits, the server may call back, for a chunk of an array that is being stored or
for a file, and so on to any depth. A call that is made within another runs in the context of the one that waits, and
so shares its turn, its cancellation and its permission to use files.
"""

import logging
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from itertools import count
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any
from weakref import ref

import arraydb_storage.errors
from arraydb_storage import CancelledError, ConnectionLostError, Error, LimitError, QueryError
from arraydb_storage.cancel import POLL_SECONDS, check_cancelled
from arraydb_storage.schema.values import Values

from ...runtime.engine import Engine
from .codec import decode, encode
from .wire import Wire

SILENT_SECONDS = 60.0
"""The other side counts as gone if it answers not even a ping for this long."""
STALLED_SECONDS = 30.0
FORKED = "a process that was forked from a client cannot reach a server; start it with multiprocessing's 'spawn'"
_PING_SECONDS, _CANCEL_SECONDS, _MOST_NESTED = 5.0, 10.0, 256
_ANSWERS = "value", "error"
_ERRORS = {
    name: kind
    for name, kind in vars(arraydb_storage.errors).items()
    if isinstance(kind, type) and issubclass(kind, Error)
}
answering: ContextVar[tuple["Channel", int] | None] = ContextVar("answering", default=None)
"""The channel and the number of the incoming call that the running code is answering."""


@dataclass
class _Call:
    context: Context = field(default_factory=copy_context)
    events: SimpleQueue[tuple[str, Any]] = field(default_factory=SimpleQueue)
    began: float = field(default_factory=monotonic)
    answer: tuple[str, Any] | None = None
    """The answer is stored here as well as in the queue, since Ctrl-C can arrive just as it is taken from the queue."""

    def tell(self, kind: str, value: Any) -> None:
        self.answer = self.answer or ((kind, value) if kind in _ANSWERS else None)
        self.events.put((kind, value))

    def next_event(self) -> tuple[str, Any]:
        try:
            return self.events.get(timeout=POLL_SECONDS)
        except Empty:
            return "", None


class Channel(ABC):
    """One end of a connection.

    Its owner passes each incoming message to `receive`, on a thread that does nothing else.
    """

    engine: Engine
    peer: str
    """How error messages name the other end."""
    is_client: bool

    def __init__(self, wire: Wire) -> None:
        self.wire, self._process = wire, os.getpid()
        self.released: deque[int | ref[Any]] = deque()
        """Handles on the other end's values that are no longer needed. They are sent with the next message."""
        self._held: dict[int | ref[Any], int] = {}
        self._calls: dict[int, _Call] = {}
        self._numbers, self._heard, self._worked = count(1), monotonic(), 0.0
        self._nested = ThreadPoolExecutor(_MOST_NESTED, "arraydb-call")
        self._ended: Error | None = None
        self._gone = threading.Event()

    @abstractmethod
    def perform(self, name: str, arguments: Sequence[Any]) -> Any: ...

    @abstractmethod
    def describe(self, value: Any) -> Sequence[Any] | None:
        """Describe a value that stays on this end, so that the other end's `resolve` can make a proxy for it."""

    @abstractmethod
    def resolve(self, *parts: Any) -> Any: ...

    @abstractmethod
    def release(self, handle: int) -> None: ...

    @abstractmethod
    def public(self, error: BaseException) -> Error:
        """Return the error that the other end may see for a failure."""

    def start(self, number: int, answer: Callable[[], None]) -> None:
        """Schedule the answer to a call that is not nested in one of our own calls. Only a server accepts these."""
        self.refuse(number, QueryError("a server may call only while it is answering"))

    def cancel(self, number: int) -> None:  # noqa: B027
        """Cancel an incoming call. Only a server needs to, since a nested call stops with the call around it."""

    def call(self, name: str, *arguments: Any, parts: Callable[[Any], object] | None = None) -> Any:
        """Call the other end and wait for its answer.

        `parts` receives each partial result, which is valid only during that callback.
        """
        if os.getpid() != self._process:
            raise ConnectionLostError(FORKED)
        within = answering.get()
        with self.engine.turn():
            number, call = next(self._numbers), _Call()
            self._calls[number] = call
            try:
                self.send("call", number, (name, arguments), within[1] if within and within[0] is self else 0)
                kind, value = self._wait(call, parts)
            except (KeyboardInterrupt, CancelledError) as stopped:
                self.wire.recover()
                # Wait for the cancelled call, so that the caller knows whether it changed anything.
                if isinstance(stopped, KeyboardInterrupt):
                    self.engine.interrupt(by_keyboard=True)
                kind, value = self._cancel(number, call)
                if kind != "value" or parts or isinstance(stopped, KeyboardInterrupt):
                    raise
            finally:
                del self._calls[number]
        if kind == "error":
            raise _error(*value)
        return value

    def release_with(self, holder: object, handle: int) -> None:
        """Release `handle` when `holder` is garbage collected.

        The callback is not Python code, which would swallow Ctrl-C.
        """
        self._held[ref(holder, self.released.append)] = handle

    def emit(self, value: Any, kind: str = "part") -> None:
        """Send a partial result, a notice or progress for the call that the running code is answering."""
        if (within := answering.get()) and within[0] is self:
            self.send(kind, within[1], value)

    def send(self, kind: str, number: int = 0, value: Any = None, within: int = 0) -> None:
        if self._ended:
            raise _error(*_described(self._ended))
        buffers: list[Values] = []
        tree, released = encode(value, buffers, self.describe), []
        with suppress(IndexError):
            while self.released:
                released.append(self._held.pop(handle := self.released.popleft(), handle))
        try:
            self.wire.send([kind, number, within, released, tree], buffers)
        except ConnectionLostError:
            self._gone.wait(1)  # The receiving thread learns the cause.
            raise _error(*_described(self._ended or self.lost())) from None

    def receive(self, head: list[Any], buffers: list[memoryview]) -> None:
        kind, number, within, released, tree = head
        self._heard = monotonic()
        try:
            value = decode(tree, buffers, self.resolve, views=kind == "part")
        except Error as error:
            if kind == "call":
                self.refuse(number, error)
            kind, value = "error" * (kind != "call"), _described(error)
        for handle in released:
            self.release(handle)
        if kind == "call" and (outer := self._calls.get(within)):
            self._nested.submit(outer.context.copy().run, self._answer, number, *value)
        elif kind == "call":
            self.start(number, lambda: self._answer(number, *value))
        elif kind == "cancel":
            self.cancel(number)
        elif kind == "ping":
            self._nested.submit(self.send, "pong")
        elif kind and (call := self._calls.get(number)):
            call.tell(kind, value)

    def refuse(self, number: int, error: Error) -> None:
        """Fail a call from another thread.

        If the receiving thread wrote, both ends could wait for each other to read.
        """
        self._nested.submit(self._fail, number, error)

    def lost(self) -> Error:
        return ConnectionLostError(f"the connection to {self.peer} was lost")

    def end(self, error: Error) -> None:
        """Fail every call, now and later."""
        self._ended = self._ended or error
        self._gone.set()
        for call in list(self._calls.values()):
            call.tell("error", _described(self._ended))

    def join(self, *, wait: bool = True) -> None:
        self._nested.shutdown(wait)

    def make_way(self) -> None:
        """Give up on a client that keeps the server waiting while others need the memory of its statement."""
        error = LimitError(f"the client sent no data for {STALLED_SECONDS:.0f} s while others waited for memory")
        for call in list(self._calls.values()):
            if monotonic() - max(call.began, self._worked) > STALLED_SECONDS:
                call.tell("error", _described(error))

    def _answer(self, number: int, name: str, arguments: Sequence[Any]) -> None:
        answering.set((self, number))
        try:
            self.send("value", number, self.perform(name, arguments))
        except BaseException as error:
            self._fail(number, error)
        finally:
            self._worked = monotonic()

    def _fail(self, number: int, error: BaseException) -> None:
        with suppress(Error):
            self.send("error", number, _described(self.public(error)))

    def _wait(self, call: _Call, parts: Callable[[Any], object] | None) -> tuple[str, Any]:
        pinged = call.began
        with self.engine.progress() as progress:
            while True:
                kind, value = call.next_event()
                if kind in _ANSWERS:
                    return kind, value
                if kind == "notice":
                    logging.getLogger("arraydb").warning("%s", value)
                elif kind == "progress" and progress:
                    progress(*value)
                elif kind == "part" and parts:
                    parts(value)
                check_cancelled()
                if (now := monotonic()) - max(self._heard, call.began) > SILENT_SECONDS:
                    self.end(self.lost())
                elif now - max(self._heard, pinged) > _PING_SECONDS:
                    pinged = now
                    self.send("ping")

    def _cancel(self, number: int, call: _Call) -> tuple[str, Any]:
        """Cancel a call and wait for its answer.

        The request is repeated, since work that begins just after an interrupt misses it.
        """
        deadline = monotonic() + _CANCEL_SECONDS * self.is_client
        while call.answer is None and monotonic() < deadline:
            self.send("cancel", number)
            while call.next_event()[0] and call.answer is None:
                pass
        return call.answer or ("", None)


def _described(error: Error) -> tuple[str, str, int | None]:
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in _ERRORS), str(error), error.position


def _error(name: str, message: str, position: int | None) -> Error:
    error = _ERRORS.get(name, Error)(message)
    error.position = position
    return error
