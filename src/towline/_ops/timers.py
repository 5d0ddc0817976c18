"""Bringing deferred partitions back to their ready lists.

A gate at which partitions are deferred has one timer. When that is due, the first few are woken, and it stays due for
twice as many. That ends when an admission finds the gate closed again, and sets the timer anew. So a gate costs about
as much as the jobs that pass it, however many wait there.
"""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterable
from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._common.stored import digest, write
from towline._db.contract import Op
from towline._ops import pointers
from towline._store.contract import StoreTransaction
from towline._store.values import Item, Span

_LIST: Final = "timers"
_AT_ONCE: Final = 500
#: An admission that was under way may defer a partition just after a reset, so each is repeated this much later.
#: The first is stored as due at 0, and the repeat with its time.
_REPEAT_AFTER: Final = clock.SECOND

#: In place of a gate's name, for partitions that wait for a batch to fill.
FILLING: Final = "filling"
#: Finds the earliest timer.
FIRST: Final = Span(_LIST, "", "~", 1)


class _Timer(NamedTuple):
    gate: str
    #: How many partitions it wakes.
    batch: int
    #: If set, it is a reset: it fires the timers of all gates that start with `gate`, and has got as far as this name.
    reset_from: str | None = None


def timer(gate: str, at: int, batch: int = 2) -> Item:
    return _item(_name(gate), at, _Timer(gate, batch))


def paused(queue: str) -> str:
    """In place of a gate's name, for the partitions of a queue that is paused."""
    return f"paused {digest(queue.encode(), 8)}"


def of_gates(prefix: str, limit: int) -> Span:
    """Finds the timers of gates whose names start so."""
    return Span(None, _name(prefix), _name(prefix) + "~", limit)


def gate_of(item: Item) -> str:
    return _read(item).gate


def due_at(item: Item) -> int:
    return int(item.sort_key, 16)


def reset(db: StoreTransaction, prefixes: Iterable[str]) -> Op[None]:
    """Have workers look again at every gate whose name starts with one of these. It waits for no other transaction."""
    times = 0, (yield from db.now()) + _REPEAT_AFTER
    resets = [_Timer(prefix, 0, _name(prefix)) for prefix in prefixes]
    yield from db.put_items([_item(f"reset {secrets.token_hex(8)}", at, each) for each in resets for at in times])


def hasten(db: StoreTransaction, gates: Collection[str]) -> Op[None]:
    """Make these gates' timers due, where they have one."""
    found = yield from db.items([Span(None, _name(gate), _name(gate) + " ", 1) for gate in gates])
    yield from db.put_items([timer(gate, 0) for gate, timers in zip(gates, found, strict=True) if timers])


def fire(db: StoreTransaction, freed: Collection[str], most: int) -> Op[int]:
    """Wake up to `most` partitions at each gate whose timer is due, and two at each in `freed`. Returns how many."""
    yield from db.lock_records("lock", [_LIST])
    now = yield from db.now()
    [due] = yield from db.items([Span(_LIST, "", _sort_key(now + 1), _AT_ONCE)])
    resets = [item for item in due if _read(item).reset_from]
    # After a slow commit a reset and its repeat are due together. The repeat is of use only if it comes later.
    firsts = {_read(item).gate for item in resets if not due_at(item)}
    early = {item.name: _read(item) for item in resets if due_at(item) and _read(item).gate in firsts}
    put = [_item(name, now + _REPEAT_AFTER, each) for name, each in early.items()]
    if resets := [item for item in resets if item.name not in early]:
        size = max(_AT_ONCE // len(resets), 2)
        spans = [Span(None, each.reset_from or "", _name(each.gate) + "~", size) for each in map(_read, resets)]
        for item, page in zip(resets, (yield from db.items(spans)), strict=True):
            due += page
            if len(page) == size:
                put.append(_item(item.name, 0, _read(item)._replace(reset_from=page[-1].name + " ")))
    batches = dict.fromkeys(freed, 2) | {each.gate: each.batch for each in map(_read, due) if not each.reset_from}
    waiting = yield from db.items([Span(pointers.deferred_list(gate), "", "~", n + 1) for gate, n in batches.items()])
    woken = [item for batch, items in zip(batches.values(), waiting, strict=True) for item in items[:batch]]
    put += (
        timer(gate, 0, max(min(2 * batch, most), batch))
        for (gate, batch), items in zip(batches.items(), waiting, strict=True)
        if len(items) > batch
    )
    yield from db.drop_items([*{item.name: item for item in due}.values(), *woken])
    yield from db.put_items([*put, *(pointers.ready(pointers.read(item)) for item in woken)])
    return len(woken)


def _name(gate: str) -> str:
    return f"timer {gate}"


def _sort_key(at: int) -> str:
    return f"{at:016x}"


def _item(name: str, at: int, value: _Timer) -> Item:
    return Item(name, _LIST, _sort_key(min(at, clock.FOREVER)), "", write(value), secrets.randbits(62))


def _read(item: Item) -> _Timer:
    return msgspec.json.decode(item.value, type=_Timer)
