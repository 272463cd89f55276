"""Bounds on the calls and bytes that the server holds at once.

A call holds room for its message from before it is read, and for its answer until that is sent.
When there is no room, what happens depends on who has it:

- Queued work: the server is overloaded, so the newcomer is refused at once.
- Messages on their way in or out, and brief work: these will soon be gone, so it waits in line.
- Callers who send or read too slowly: they lose their room to the newcomer.

Where there are several models, each leaves a quarter of what it could take to the others.
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, ClassVar

from sartor_core.errors import Overloaded, SartorError
from sartor_core.limits import MIB

SMALL = 16 * 1024  # bytes; such messages are not counted, so that large ones cannot shut them out
SLOW_AFTER = 0.5  # seconds of silence after which a caller counts as slow
_LEAST_RATE = MIB  # bytes a second, below which it does too
_BRIEF = 0.05  # seconds; work that is done in this time is worth waiting for
_SHARE = 3  # times as much as is left free
_LONGEST_LINE = 12  # calls; the transport holds the start of each one's message


class Ticket:
    """One call's share of the server."""

    admission: "Admission"
    task: asyncio.Task[Any] | None
    owner = ""  # the model that it is for, where that matters
    has_moved = False  # whether any of its bytes have, since `is_busy` last looked
    is_stream: ClassVar = False  # a stream waits for room, since refusing a message would end it

    def __init__(self, now: float, connection: object = None) -> None:
        self.connection = connection  # equal for calls that share one
        self.held = 0  # bytes
        self.slow_at = now + SLOW_AFTER  # infinite while the caller waits for the server
        self.is_sending = self.is_accepted = False
        self.working_since = math.inf  # kept only while it holds bytes
        self.interruption: SartorError | None = None

    async def reserve(self, size: int) -> None:
        """Hold room for a message that is about to be read. This may wait, or refuse."""
        if size > SMALL:
            await self.admission.wait_for_room(self, size)
            self.slow_at = self.admission.clock() + SLOW_AFTER

    def hold(self, size: int) -> None:
        """Hold `size` bytes in place of what was held, or refuse."""
        if size > SMALL:
            self.admission.make_room(self, size)
            self.admission.set_held(self, size)

    def accept(self) -> None:
        """The request is whole. Only now does it take a place, so stalled uploads take none."""
        admission = self.admission
        if admission.free_places <= 0:
            raise admission.no_place()
        admission.free_places -= 1
        self.is_accepted, self.slow_at = True, math.inf
        if self.held:
            self.working_since = admission.clock()

    def begin_sending(self, size: int) -> None:
        """The work is done. Its answer exists already, so that is held whether it fits or not."""
        admission = self.admission
        admission.free_places += self.is_accepted
        self.is_accepted, self.is_sending = False, True
        self.slow_at = admission.clock() + SLOW_AFTER
        if self.held or size > SMALL:
            self.working_since = math.inf
            admission.set_held(self, size if size > SMALL else 0)

    def end_sending(self) -> None:
        self.is_sending, self.slow_at = False, self.admission.clock() + SLOW_AFTER
        if self.held:
            self.admission.set_held(self, 0)

    def note_progress(self, size: int) -> None:
        self.has_moved = True
        self.slow_at = min(self.admission.clock() + SLOW_AFTER, self.slow_at + size / _LEAST_RATE)

    def interrupt(self, error: SartorError) -> None:
        """End the call with this error, whatever it is waiting for."""
        if self.task and not self.interruption:
            self.interruption = error
            self.task.cancel()


class Admission:
    def __init__(
        self,
        max_calls: int,
        max_bytes: int,
        max_idle: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.clock = clock
        self.free_places = max_calls  # a call holds one from when it is read until it is answered
        self.bytes = 0
        self._max_calls, self._max_bytes, self._max_idle = max_calls, max_bytes, max_idle
        self._tickets: dict[Ticket, None] = {}  # oldest first
        self._line: dict[Ticket, tuple[int, asyncio.Future[None]]] = {}

    def enter(self, ticket: Ticket) -> None:
        ticket.admission = self
        self._tickets[ticket] = None

    def leave(self, ticket: Ticket) -> None:
        del self._tickets[ticket]
        self.free_places += ticket.is_accepted
        if ticket.held:
            self.set_held(ticket, 0)

    @property
    def calls(self) -> int:
        return self._max_calls - self.free_places

    def no_place(self) -> Overloaded:
        return Overloaded(f"the server has {self.calls} calls in progress; retry with backoff")

    def claim(self, ticket: Ticket, owner: str) -> None:
        """Count the call as this model's, or refuse it if that has had its share."""
        ticket.owner, free_bytes = owner, self._max_bytes - self.bytes
        if 2 * self.free_places > self._max_calls and 2 * free_bytes > self._max_bytes:
            return
        others = [
            other
            for other in self._tickets
            if other.owner == owner and other.is_accepted and other is not ticket
        ]
        held = sum(other.held for other in others)
        is_large = ticket.held and held > MIB and held + ticket.held > _SHARE * free_bytes
        if len(others) > _SHARE * self.free_places or is_large:
            raise Overloaded(f"{owner} has its share of the server in use; retry with backoff")

    def set_held(self, ticket: Ticket, size: int) -> None:
        freed, ticket.held = ticket.held - size, size
        self.bytes -= freed
        if freed > 0:
            self.wake_waiters()

    async def wait_for_room(self, ticket: Ticket, size: int) -> None:
        if self._fits(size, self.bytes):
            self.set_held(ticket, size)
            return
        if len(self._line) >= _LONGEST_LINE and not ticket.is_stream:
            raise _full()
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._line[ticket], ticket.slow_at = (size, turn), math.inf
        try:
            self.wake_waiters()
            await turn
        finally:
            self._line.pop(ticket, None)

    def make_room(self, ticket: Ticket, size: int) -> None:
        """A ticket that holds bytes must not wait for more, or two could wait on each other."""
        if size > ticket.held and not self._fits(size, self.bytes - ticket.held):
            slow = [other for other in self._slow() if other.held and other is not ticket]
            if not self._evict_for(size, slow, ticket.held):
                raise _full()

    def wake_waiters(self) -> None:
        if not self._line:
            return
        cutoff = self.clock() - _BRIEF
        queued = sum(ticket.held for ticket in self._tickets if ticket.working_since < cutoff)
        for ticket, (size, turn) in list(self._line.items()):
            if self._fits(size, self.bytes):
                self._grant(ticket)
            elif not (ticket.is_stream or turn.done() or self._fits(size, queued)):
                self._line.pop(ticket)[1].set_exception(_full())

    def is_busy(self) -> bool:
        """Whether any call is being worked on, or has a caller who is sending or reading."""
        has_moved = any(ticket.has_moved for ticket in self._tickets)
        for ticket in self._tickets:
            ticket.has_moved = False
        return has_moved or len(self._slow()) < len(self._tickets)

    def sweep(self) -> None:
        """Call this often. It ends the calls of slow callers that are in someone's way."""
        slow = self._slow()
        self._unblock_connections(slow)
        for ticket in slow[: max(0, len(slow) - self._max_idle)]:
            self._evict(ticket)
        holders = [ticket for ticket in slow if ticket.held]
        while holders and self.bytes > max(self._max_bytes, holders[0].held + MIB):
            self._evict(holders.pop(0))
        # Newest first: those who have waited long probably came with the slow ones.
        for ticket, (size, _) in reversed(list(self._line.items())):
            if holders and self._evict_for(size, holders):
                self._grant(ticket)
        self.wake_waiters()

    def _fits(self, size: int, others: int) -> bool:
        """A lone request always fits. Any other leaves some room for smaller ones."""
        return others <= MIB or others + size + min(size, self._max_bytes // 8) <= self._max_bytes

    def _slow(self) -> list[Ticket]:
        """Newest first, so that of several slow uploads the oldest get to finish."""
        now = self.clock()
        return [ticket for ticket in reversed(self._tickets) if ticket.slow_at < now]

    def _grant(self, ticket: Ticket) -> None:
        size, turn = self._line.pop(ticket)
        if not turn.done():
            self.set_held(ticket, size)
            ticket.slow_at = self.clock() + SLOW_AFTER
            turn.set_result(None)

    def _evict_for(self, size: int, slow: list[Ticket], own: int = 0) -> bool:
        """Evict as few as it takes, and none if that would not be enough."""
        if not self._fits(size, self.bytes - own - sum(ticket.held for ticket in slow)):
            return False
        while not self._fits(size, self.bytes - own):
            self._evict(slow.pop(0))
        return True

    def _evict(self, ticket: Ticket) -> None:
        self.bytes -= ticket.held
        ticket.held = 0
        ticket.interrupt(Overloaded("the transfer was too slow, and others needed its room"))

    def _unblock_connections(self, slow: list[Ticket]) -> None:
        """A stream whose answers go unread fills its connection's send buffer for every call."""
        senders = [ticket for ticket in slow if ticket.is_sending and ticket.connection]
        blocked = {ticket.connection for ticket in senders if not ticket.is_stream}
        for ticket in senders:
            if ticket.is_stream and ticket.connection in blocked:
                self._evict(ticket)


def _full() -> Overloaded:
    return Overloaded("the server's queue is full; retry with backoff")
