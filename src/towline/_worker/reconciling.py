"""Comparing the claims that a worker holds with those that the store says it holds."""

from __future__ import annotations

from collections.abc import Container

from towline._ops import settle
from towline._worker.connection import Connection
from towline._worker.outbox import Outbox
from towline._worker.prefetch import Prefetch
from towline._worker.slots import Slots


async def reconcile(
    connection: Connection, holder: int, slots: Slots, outbox: Outbox, prefetch: Prefetch | None, asking: Container[int]
) -> None:
    """Hand back those that only the store has, and stop those that only the worker has.

    Claims come and go while the store is read. `asking` has the tokens of the requests that are on their way, and
    handing back a claim that has ended meanwhile changes nothing.
    """
    running_before, prefetched_before = set(slots.running), prefetch.held() if prefetch else set()
    stored = {claim[:2] for claim in await connection.transact(lambda db: db.claims(holder))}
    running = [attempt for attempt in slots.running if attempt not in slots.abandoned]
    ours = outbox.held() | {(claim.id, claim.token) for attempt in running for claim in slots.claims(attempt)}
    if prefetch:
        prefetch.drop(prefetched_before - stored)
        ours |= prefetch.held()
        running_before.update(a for a in running if (a.claims[0].id, a.claims[0].token) in prefetched_before)
    outbox.release(claim for claim in stored - ours if claim[1] not in asking)  # its reply was lost
    for attempt in running_before.intersection(running):
        if attempt.control.phase == "running" and (claim := slots.lost_claim(attempt, stored)):
            slots.abort(attempt, await connection.transact(settle.why_lost, claim))
