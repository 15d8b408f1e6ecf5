"""The base class of both ends of a connection: each offers its own plans, and uses proxies for the other's."""

from collections.abc import Iterator, Sequence
from typing import Any

from arraydb_storage import QueryError

from ...execution.open_plans import Reader
from ...planner.logical.plans import Step
from .borrowing import Borrowed, Handle, borrow
from .channel import Channel
from .lending import Lender
from .wire import Wire

PROTOCOL = 2


class Peer(Channel):
    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self._lender = Lender(self)

    def perform(self, name: str, arguments: Sequence[Any]) -> Any:
        if name not in Lender.CALLS:
            raise QueryError(f"there is no call {name!r}")
        return getattr(self._lender, name)(*arguments)

    def describe(self, value: Any) -> Sequence[Any] | None:
        handle = value.handle if isinstance(value, Borrowed) else value
        if isinstance(handle, Handle) and handle.channel is self:
            return "yours", handle.number
        if isinstance(value, Step):
            return self._lender.describe(value)
        return ("mine", self._lender.keep(value)) if isinstance(value, Iterator) and not self.is_client else None

    def resolve(self, *parts: Any) -> Any:
        if parts[0] == "yours":
            return self._lender.kept[parts[1]]
        return Handle(self, parts[1]) if parts[0] == "mine" else borrow(self, *parts)

    def release(self, handle: int) -> None:
        if isinstance(kept := self._lender.kept.pop(handle, None), Reader):
            kept.abandon()

    def release_all(self) -> None:
        for handle in list(self._lender.kept):
            self.release(handle)
