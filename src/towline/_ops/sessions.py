"""The dashboard's sign-ins that have been ended. They are in the store, so that every server refuses them."""

from __future__ import annotations

from typing import Final

from towline._db.contract import Op
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction

_ENDED: Final = "signed out"


def end(jobs: LockedJobs, session_id: str, lifetime: int) -> Op[None]:
    return jobs.db.put(_ENDED, {session_id: "ended"}, lifetime)


def has_ended(db: StoreTransaction, session_id: str) -> Op[bool]:
    return bool((yield from db.records(_ENDED, [session_id])))
