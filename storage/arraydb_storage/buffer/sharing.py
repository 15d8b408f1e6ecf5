"""Sharing one pool among tenants, such as a server's connections. Work that does not fit waits instead of failing.

Nobody knows beforehand how much a statement will take, only that it stays within its own limit. So this is the
banker's rule for one resource: the tenant that has the most may always grow to three quarters of the pool, while all
the others together stay within the last quarter. The largest never waits, so there is no deadlock. A part of that
quarter is kept for small work, which therefore goes on during a decomposition.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..cancel import POLL_SECONDS, check_cancelled


class Tenants:
    def __init__(self, capacity: int) -> None:
        self._rest = capacity // 4
        self.largest_share = capacity - self._rest
        self._taken: dict[Tenant, int] = {}
        self._queue: list[Tenant] = []
        """The tenants that are waiting for more than a small amount, oldest first."""
        self._changed = threading.Condition(threading.Lock())

    def take(self, tenant: "Tenant", nbytes: int) -> None:
        queued = False
        try:
            while True:
                with self._changed:
                    if self._allows(tenant, nbytes):
                        self._taken[tenant] = self._taken.get(tenant, 0) + nbytes
                        return
                    if not (queued or self._is_small(tenant, nbytes)):
                        self._queue.append(tenant)
                        queued = True
                    holders = [] if self._changed.wait(POLL_SECONDS) else list(self._taken)
                check_cancelled()
                for holder in holders:
                    if holder is not tenant:
                        holder.make_way()
        finally:
            if queued:
                with self._changed:
                    self._queue.remove(tenant)
                    self._changed.notify_all()

    def take_up_to(self, tenant: "Tenant", nbytes: int) -> int:
        """Without waiting, take what the tenants other than the largest leave of their part. It may be nothing."""
        with self._changed:
            most = max((taken for other, taken in self._taken.items() if other is not tenant), default=0)
            if granted := max(0, min(nbytes, self._rest * 3 // 4 - (sum(self._taken.values()) - most))):
                self._taken[tenant] = self._taken.get(tenant, 0) + granted
            return granted

    def give_back(self, tenant: "Tenant", nbytes: int) -> None:
        with self._changed:
            if left := self._taken.pop(tenant, 0) - nbytes:
                self._taken[tenant] = left
            self._changed.notify_all()

    def _is_small(self, tenant: "Tenant", nbytes: int) -> bool:
        return not tenant.long_tasks and self._taken.get(tenant, 0) + nbytes <= self._rest // 4

    def _allows(self, tenant: "Tenant", nbytes: int) -> bool:
        own, most = self._taken.get(tenant, 0), max(self._taken.values(), default=0)
        if own == most > 0:
            return True
        rest = sum(self._taken.values()) + nbytes - max(most, own + nbytes)
        if self._is_small(tenant, nbytes):
            return rest <= self._rest
        return rest <= self._rest * 3 // 4 and (not self._queue or self._queue[0] is tenant)


class Tenant:
    """One user of a shared pool.

    While others wait, `make_way` is called on another thread, so that it can release idle memory.
    """

    def __init__(self, tenants: Tenants, make_way: Callable[[], None]) -> None:
        self._tenants, self.make_way = tenants, make_way
        self.long_tasks = 0

    @contextmanager
    def taking(self, nbytes: int) -> Iterator[None]:
        nbytes += nbytes // 8  # A reused frame may be that much larger than was asked for.
        if nbytes:
            self._tenants.take(self, nbytes)
        try:
            yield
        finally:
            self._tenants.give_back(self, nbytes)

    @contextmanager
    def taking_up_to(self, nbytes: int) -> Iterator[int]:
        granted = self._tenants.take_up_to(self, nbytes)
        try:
            yield granted
        finally:
            self._tenants.give_back(self, granted)
