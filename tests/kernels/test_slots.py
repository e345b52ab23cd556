"""How identities share the slots for kernels."""

import asyncio
import time

import pytest

from hermes_host.kernels.slots import EvictionMonitor, Slots


class Holder:
    def __init__(self, slots, identity):
        self.identity, self.idle_since, self.has_been_evicted = identity, None, False
        self._slots = slots
        self.acquiring = asyncio.create_task(slots.acquire(self, 100))

    def evict(self, why):
        self.has_been_evicted = True
        self._slots.release(self)

    def rest(self, seconds=0):
        self.idle_since = time.monotonic() - seconds
        self._slots.notify()

    async def stopped(self):
        pass


@pytest.fixture
async def arrive():
    """Takes the slots and a letter for each session's identity, where a dash stands for none."""
    holders = []

    async def arrive(slots, identities):
        new = [Holder(slots, None if each == "-" else each) for each in identities]
        holders.extend(new)
        await with_a_slot(new)
        return new

    yield arrive
    for holder in holders:
        holder.acquiring.cancel()


def limited_to(limit):
    return Slots(lambda: limit, EvictionMonitor())


async def with_a_slot(holders):
    for _ in range(50):
        await asyncio.sleep(0)
    served = [each for each in holders if each.acquiring.done() and not each.has_been_evicted]
    return "".join(each.identity or "-" for each in served)


@pytest.mark.parametrize(
    ("limit", "asking", "served"),
    [(2, "aaaab", "ab"), (4, "aaaaa", "aaa"), (1, "aa", "a"), (2, "---", "--"), (3, "abab", "ab")],
)
async def test_an_identity_with_a_kernel_leaves_the_last_slot_free(arrive, limit, asking, served):
    assert await with_a_slot(await arrive(limited_to(limit), asking)) == served


async def test_identities_take_turns_however_many_sessions_each_has_waiting(arrive):
    slots = limited_to(1)
    holders, order = await arrive(slots, "aaaa--bb"), ""
    while identity := await with_a_slot(holders):
        order += identity
        next(h for h in holders if h.acquiring.done() and not h.has_been_evicted).evict("")
    assert order == "aa-ba-ba"


async def test_a_second_kernel_costs_another_identity_only_one_that_it_does_not_use(arrive):
    slots = limited_to(3)
    bob, first, second = holders = await arrive(slots, "baa")
    bob.rest()
    assert await with_a_slot(holders) == "ba"
    first.rest()
    assert await with_a_slot([bob, second]) == "ba"
    assert first.has_been_evicted
    bob.rest(seconds=3600)
    assert await with_a_slot([bob, second, *await arrive(slots, "a")]) == "aa"


async def test_a_newcomer_gets_a_kernel_of_the_identity_that_has_most(arrive):
    slots = limited_to(3)
    first, second = await arrive(slots, "aa")
    [bob] = await arrive(slots, "b")
    holders = [first, second, bob]
    slots.give_way(first)
    holders += await arrive(slots, "c")
    for holder in (bob, second, first):
        slots.give_way(holder)
    assert await with_a_slot(holders) == "abc"
    assert second.has_been_evicted
