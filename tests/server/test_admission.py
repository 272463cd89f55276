"""Admission on its own, with a clock that the test moves."""

import asyncio
import functools

import pytest

from sartor_core.errors import Overloaded
from sartor_core.limits import MIB
from sartor_server.calls.admission import SMALL, Admission, Ticket


class StreamTicket(Ticket):
    is_stream = True


class Desk:
    """96 MiB, two places, and room for three slow callers."""

    def __init__(self):
        self.now = 0.0
        self.admission = Admission(2, 96 * MIB, 3, lambda: self.now)

    def enter(self, kind=Ticket, connection=None):
        ticket = kind(self.now, connection)
        ticket.task = asyncio.get_running_loop().create_future()
        self.admission.enter(ticket)
        return ticket

    async def ask(self, mebibytes, kind=Ticket):
        ticket = self.enter(kind)
        ticket.asked = asyncio.ensure_future(ticket.reserve(mebibytes * MIB))
        await asyncio.sleep(0)
        return ticket

    async def pass_time(self, seconds):
        self.now += seconds
        self.admission.sweep()
        await asyncio.sleep(0)


def state(ticket):
    if ticket.interruption:
        return "evicted"
    if not ticket.asked.done():
        return "waiting"
    return "refused" if ticket.asked.exception() else "in"


def at_a_desk(test):
    @functools.wraps(test, assigned=["__name__"])
    def run():
        async def main():
            await test(Desk())

        asyncio.run(main())

    del run.__wrapped__
    return run


@at_a_desk
async def test_a_lone_request_fits_and_large_ones_leave_room_for_smaller(desk):
    lone = await desk.ask(200)
    desk.enter().hold(SMALL)
    desk.admission.leave(lone)
    tickets = [await desk.ask(size) for size in [16] * 6 + [4]]
    assert list(map(state, [lone, *tickets])) == ["in"] * 6 + ["waiting", "in"]
    assert desk.admission.bytes == 84 * MIB


@at_a_desk
async def test_the_line_moves_in_order_and_has_an_end(desk):
    first, *line = [await desk.ask(60) for _ in range(14)]
    assert list(map(state, line)) == ["waiting"] * 12 + ["refused"]
    line[0].asked.cancel()
    desk.admission.leave(first)
    await asyncio.sleep(0)
    assert list(map(state, line[1:3])) == ["in", "waiting"]
    assert desk.admission.bytes == 60 * MIB


@at_a_desk
async def test_brief_work_is_waited_for_and_a_backlog_refuses_all_but_streams(desk):
    (await desk.ask(60)).accept()
    call, stream = await desk.ask(60), await desk.ask(60, StreamTicket)
    assert (state(call), state(stream)) == ("waiting", "waiting")
    await desk.pass_time(0.1)
    assert (state(call), state(stream), state(await desk.ask(60))) == (
        "refused",
        "waiting",
        "refused",
    )


@at_a_desk
async def test_a_slow_caller_keeps_its_room_until_another_needs_it(desk):
    older, newer, steady = [await desk.ask(25) for _ in range(3)]
    for _ in range(20):
        steady.note_progress(MIB)
        older.note_progress(100)
        await desk.pass_time(0.4)
    assert list(map(state, [older, newer, steady])) == ["in"] * 3

    too_large, fitting = await desk.ask(64), await desk.ask(30)
    await desk.pass_time(0)
    assert list(map(state, [older, newer, steady])) == ["in", "evicted", "in"]
    assert (state(fitting), state(too_large)) == ("in", "waiting")


@at_a_desk
async def test_a_call_that_holds_bytes_never_waits_for_more(desk):
    growing, _ = await desk.ask(30), await desk.ask(40)
    with pytest.raises(Overloaded):
        growing.hold(60 * MIB)
    desk.now += 1
    growing.hold(60 * MIB)
    assert desk.admission.bytes == 60 * MIB


@at_a_desk
async def test_a_place_is_taken_from_a_whole_request_to_its_answer(desk):
    first, second, third = (desk.enter() for _ in range(3))
    first.accept()
    second.accept()
    with pytest.raises(Overloaded, match="2 calls in progress"):
        third.accept()
    first.begin_sending(10)
    third.accept()
    for ticket in (first, second, third):
        desk.admission.leave(ticket)
    assert (desk.admission.calls, desk.admission.bytes) == (0, 0)


@at_a_desk
async def test_unread_answers_and_silent_callers_are_bounded(desk):
    deaf = [desk.enter() for _ in range(3)]
    for ticket in deaf:
        ticket.begin_sending(40 * MIB)
    await desk.pass_time(1)
    assert [bool(it.interruption) for it in deaf] == [False, False, True]
    desk.admission.leave(deaf.pop())
    silent = [desk.enter() for _ in range(3)]
    await desk.pass_time(1)
    assert [bool(it.interruption) for it in deaf + silent] == [False] * 3 + [True] * 2


@at_a_desk
async def test_a_deaf_stream_goes_only_when_it_blocks_a_call_on_its_connection(desk):
    blocking, harmless = desk.enter(StreamTicket, "a"), desk.enter(StreamTicket, "b")
    call = desk.enter(connection="a")
    for ticket in (blocking, harmless, call):
        ticket.begin_sending(100)
    await desk.pass_time(1)
    assert [bool(it.interruption) for it in (blocking, harmless, call)] == [True, False, False]
