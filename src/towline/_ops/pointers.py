"""Where to find the partitions that have pending jobs, without reading those that cannot run.

Whoever makes a job pending adds a pointer to its partition, in the same transaction. Each has a name of its own, so
producers never wait for each other, and an admission merges the duplicates that it meets.

An admission may drop a pointer only if it read the partition afterwards, and either left it empty or writes another
pointer to it. It drops none that it has not read, so a job that is enqueued meanwhile keeps its own.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import msgspec

from towline._common.stored import digest, write
from towline._db.contract import Op
from towline._store.contract import StoreTransaction
from towline._store.values import Head, Item, Span
from towline._tasks.flow import tenant_of

_NAMES: Final = "partition "


class PartitionKey(NamedTuple):
    task: str
    queue: str
    part: str


class Pointer(NamedTuple):
    key: PartitionKey
    #: Its place in the ready list.
    sort_key: str
    #: When it was first deferred, if none of its jobs has started since.
    deferred_at: int = 0


_decode: Final = msgspec.json.Decoder(Pointer).decode


def read(item: Item) -> Pointer:
    return _decode(item.value)


def ready_list(task: str, part: str) -> str:
    """Each signature has its own, so workers with different rules never read each other's."""
    return f"ready {part.partition('.')[0]} {task}"


def deferred_list(gate: str) -> str:
    return f"deferred {gate}"


def urgency(priority: int) -> str:
    """The start of a sort key."""
    return str(500 - priority)


def priority_of(sort_key: str) -> int:
    return 500 - int(sort_key[:3])


def after_tenant(priority: int, tenant: str) -> str:
    """A sort key between that tenant's and the next one's."""
    return f"{urgency(priority)}{tenant}/"


def sort_key(head: Head) -> str:
    """By priority and age or, under `fair_by`, by priority and tenant."""
    _, tenant, rest = head.part.split(".", 2)
    age = f"{head.run_at:016x}{head.id:016x}"
    if not tenant:
        return urgency(head.priority) + age
    # If a tenant can have only one partition, leaving the age out saves rewriting its pointer at each start.
    alone = {"", tenant}.issuperset(re.split("[.-]", rest))
    return f"{urgency(head.priority)}{tenant}.{'' if alone else age}"


def ready(pointer: Pointer) -> Item:
    key, stamp = pointer.key, secrets.randbits(62)
    return Item(
        f"{_name(key)}{stamp:x}", ready_list(key.task, key.part), pointer.sort_key, key.queue, write(pointer), 0
    )


def deferred(pointer: Pointer, gate: str, *, first: bool) -> Item:
    """It takes the place of any other deferred pointer to that partition. Tenants wait in the order that they came."""
    order = pointer.sort_key
    if tenant_of(pointer.key.part):
        order = f"{order[:3]}{0 if first else pointer.deferred_at:016x}"
    return Item(_name(pointer.key), deferred_list(gate), order, "", write(pointer), secrets.randbits(62))


def for_jobs(heads: Iterable[Head]) -> list[Item]:
    """For jobs that have become pending, one to each of their partitions."""
    firsts: dict[PartitionKey, Head] = {}
    for head in heads:
        if (first := firsts.setdefault(key := PartitionKey(*head[:3]), head)) is not head and head.key < first.key:
            firsts[key] = head
    return [ready(Pointer(key, sort_key(head))) for key, head in firsts.items()]


def promote_due(db: StoreTransaction, limit: int, ids: Sequence[int] = ()) -> Op[int]:
    """Plain jobs are promoted in one request, so on some stores the pointers follow in a transaction of their own."""
    count, heads = yield from db.promote_due(limit, ids)
    yield from db.put_items(for_jobs(heads))
    return count


def to_partition(key: PartitionKey) -> Span:
    """Finds one pointer to it, if it has any."""
    return Span(None, name := _name(key), name + "~", 1)


def to_any(start: str, limit: int) -> Span:
    """A page of all pointers, by name."""
    return Span(None, max(start, _NAMES), _NAMES + "~", limit)


def _name(key: PartitionKey) -> str:
    """It starts with the partition, so that pointers are as close to each other on disk as their jobs are."""
    return _NAMES + key.part[:40] + " " + digest("\0".join(key).encode(), 8)
