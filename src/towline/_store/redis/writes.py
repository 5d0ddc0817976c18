"""The contract's locks and writes, by optimistic locking.

To lock something, a transaction notes a digest of its value, and it keeps its writes in memory. `commit` sends both to
one script, which writes only if no digest has changed. A commit rewrites all that it locked, so of two transactions
that lock one thing only the first succeeds, and the other is run again.
"""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from hashlib import sha1
from operator import attrgetter
from typing import Any, Final

from towline._common.errors import StoreError
from towline._db.contract import Mode, Op
from towline._jobs.events import HISTORY_LIMIT
from towline._jobs.outcome import Completion
from towline._jobs.row import UNREAD, Claim, NewRow, Row
from towline._jobs.states import PENDING
from towline._store.contract import Clock
from towline._store.redis import rows as layout
from towline._store.redis import scripts
from towline._store.redis.reads import Reads, batches, claim_body, item_text, read_item, record
from towline._store.redis.rows import pack, unpack
from towline._store.values import (
    BlockerResult,
    Claimant,
    ClaimRequest,
    Edge,
    Head,
    Item,
    JournalEntry,
    JournalSpan,
    Span,
)

VERSION: Final = 2
_PAYLOADS: Final = ("args", "output")
_OUTSIDE_ROW: Final = (*_PAYLOADS, "extra")
_ALL_BUT_ARGS: Final = attrgetter(*(name for name in NewRow.__struct_fields__ if name != "args"))


@dataclass(slots=True)
class _Draft:
    """A job as this transaction will leave it."""

    row: Row | None  # without payloads; None once it is deleted
    revision: int  # 0 for a new one
    payloads: dict[str, str | None] = field(default_factory=dict)  # those that it has written, and likewise `extra`


class RedisTransaction(Reads):
    def __init__(self, mode: Mode, clock: Clock | None) -> None:
        super().__init__(mode, clock)
        self._reset()

    def _reset(self) -> None:
        self._begun = self.mode in (Mode.CALLER_TX, Mode.HANDLER_TX)
        self._has_reservation = False
        self._digests: dict[str, str] = {}  # each locked key's digest, or "" if it had no value
        self._drafts: dict[int, _Draft] = {}
        self._records: dict[tuple[str, str], str] = {}
        self._new_edges: list[Edge] = []
        self._results_taken: set[int] = set()
        self._actions: list[tuple[Any, ...]] = []

    def begin(self) -> Op[None]:
        self.refuse_in_caller_tx()
        self._begun = True
        yield from ()

    def commit(self) -> Op[None]:
        if not (self._drafts or self._actions or self.mode is Mode.HANDLER_TX):
            return (yield from self.rollback()) if self._begun else None
        rows = [
            {"id": str(job_id), "text": draft.row and layout.encode(draft.row, draft.revision), **draft.payloads}
            for job_id, draft in self._drafts.items()
        ]
        locked = list(self._digests)
        body = {"locked": locked, "digests": list(self._digests.values()), "rows": rows, "actions": self._actions}
        yield self.script_request(scripts.COMMIT, body, locked)
        self._reset()

    def rollback(self) -> Op[None]:
        has_reservation = self._has_reservation
        self._reset()
        if has_reservation:
            with suppress(StoreError):  # It expires by itself.
                yield from self._maintain("release_reservation")

    def missing_parts(self) -> Op[Collection[str]]:
        yield from ()
        return ()

    def migrate(self) -> Op[None]:
        schema = {"version": str(VERSION), "oldest_reader": "1", "installation": secrets.token_hex(16)}
        yield from self._maintain("migrate", schema=schema)

    def uninstall(self) -> Op[None]:
        cursor = b"0"
        while (cursor := (yield from self._maintain("uninstall", cursor=cursor.decode()))) != b"0":
            pass

    def read(self, ids: Collection[int], *, payloads: bool = False) -> Op[list[Row]]:
        drafts = self._drafts
        asked = ids if payloads or not drafts else [job_id for job_id in ids if job_id not in drafts]
        found = {row.id: row for row in (yield from super().read(asked, payloads=payloads))}
        for job_id in drafts.keys() & ids:
            stored, draft = found.pop(job_id, None), drafts[job_id]
            if draft.row:
                row = found[job_id] = copy(draft.row)
                for name in _PAYLOADS if payloads else ():
                    setattr(row, name, draft.payloads.get(name, getattr(stored, name, None)))
        return list(found.values())

    def by_key(self, hashes: Collection[str]) -> Op[list[Row]]:
        ours = self._drafts_with_keys(hashes)
        stored = yield from super().by_key([each for each in hashes if each not in ours])
        return [*map(copy, ours.values()), *(row for row in stored if row.id not in self._drafts)]

    def edges(self, job_id: int, step: int, after: int, limit: int) -> Op[list[Edge]]:
        # Edges that are not yet committed count too, or one batch of continuations could close a cycle unseen.
        ours = [edge for edge in self._new_edges if edge[:2] == (job_id, step) and edge.seq > after]
        return sorted([*(yield from super().edges(job_id, step, after, limit)), *ours])[:limit]

    def dependants(self, ids: Collection[int]) -> Op[list[Edge]]:
        blockers = set(ids)
        return [*(yield from super().dependants(ids)), *(edge for edge in self._new_edges if edge.blocker in blockers)]

    def insert(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        return self.insert_with_items(rows, ())

    def insert_with_items(self, rows: Sequence[NewRow], items: Sequence[Item]) -> Op[list[int | None]]:
        if not rows:
            return []
        if self._begun:
            self._actions += (("put_item", item_text(item)) for item in items)
            return (yield from self._insert_at_commit(rows))
        # Rows that differ only in their arguments share a template, which is sent once. Lua counts them from 1.
        templates: dict[tuple[Any, ...], tuple[int, NewRow]] = {}
        template_of = [templates.setdefault(_ALL_BUT_ARGS(row), (len(templates) + 1, row))[0] for row in rows]
        body = {
            "templates": [layout.template(row) for _, row in templates.values()],
            "template_of": template_of,
            "args": [row.args for row in rows],
            "items": list(map(item_text, items)) if items else None,
        }
        first, *refused = layout.numbers((yield self.script_request(scripts.INSERT, body)))
        ids: list[int | None] = list(range(first, first + len(rows)))
        for position in refused:
            ids[position] = None
        return ids

    def _insert_at_commit(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        hashes = [row.key_hash for row in rows if row.key_hash]
        # A step that ends by enqueueing its blockers must get through even when the server is out of memory.
        in_step = any(draft.row and draft.row.token for draft in self._drafts.values())
        script = scripts.ALLOCATE_FOR_STEP if in_step else scripts.ALLOCATE
        now, first, owners, alive, reserved = yield self.script_request(script, {"count": len(rows), "hashes": hashes})
        self._has_reservation |= bool(reserved)
        taken = set(self._drafts_with_keys(hashes))
        for key_hash, owner, exists in zip(hashes, owners, alive, strict=True):
            if exists and int(owner) not in self._drafts:
                taken.add(key_hash)
            elif key_hash not in taken:
                self._note_digest(f"key:{key_hash}", owner)
        ids: list[int | None] = []
        for job_id, new in enumerate(rows, int(first)):
            ids.append(None if new.key_hash in taken else job_id)
            if ids[-1]:
                self._note_digest(f"job:{job_id}", None)
                draft = self._draft(layout.inserted(new, job_id, int(now)), 0)
                draft.payloads = {"args": new.args, "extra": new.extra} if new.extra else {"args": new.args}
        return ids

    def complete_and_claim(
        self, done: Sequence[Completion], request: ClaimRequest | None, claimant: Claimant
    ) -> Op[tuple[Collection[int], list[Claim]]]:
        # A handler's step must complete in the handler's MULTI, which only `commit` can do.
        if self.mode is Mode.HANDLER_TX or not (done or request):
            return (), []
        self.refuse_in_caller_tx()
        ids, tokens, outputs, watched = zip(*done, strict=True) if done else ((), (), (), ())
        body = {
            "done": list(map(str, ids)),
            "tokens": list(map(str, tokens)),
            "outputs": outputs,
            "watched": any(watched),
            "claim": request and claim_body(request),
            "token": str(claimant.token),
            "holder": str(claimant.holder),
            "worker": pack(claimant.worker),
        }
        completed, *claimed = yield self.script_request(scripts.COMPLETE_AND_CLAIM, body)
        return layout.numbers(completed), layout.claims(*claimed)

    def promote_due(self, limit: int, ids: Sequence[int] = ()) -> Op[tuple[int, list[Head]]]:
        self.refuse_in_caller_tx()
        body = {"ids": list(map(str, ids[:limit]))} if ids else {"limit": limit}
        [count], *heads = unpack((yield self.script_request(scripts.PROMOTE_DUE, body)).split(b"\n"))
        return count, [Head._make((*head, PENDING, None)) for head in heads]

    def lock(self, ids: Collection[int], *, skip: bool = False, payloads: bool = False) -> Op[list[Row]]:
        yield from self.begin()
        found = yield from self.read(self._drafts.keys() & ids, payloads=payloads)
        for batch in batches([job_id for job_id in ids if job_id not in self._drafts]):
            for row, text, revision in layout.decode((yield from self._lock(ids=batch, skip=skip, payloads=payloads))):
                self._note_digest(f"job:{row.id}", text)
                self._draft(copy(row), revision + 1)
                found.append(row)
        return sorted(found, key=lambda row: row.id)

    def update(self, columns: Sequence[str], rows: Sequence[Row]) -> Op[None]:
        yield from self._ensure_locked([row.id for row in rows])
        for row in rows:
            if (draft := self._drafts.get(row.id)) and draft.row:
                for column in columns:
                    if column in _OUTSIDE_ROW:
                        draft.payloads[column] = getattr(row, column)
                    if column not in _PAYLOADS:
                        setattr(draft.row, column, getattr(row, column))

    def delete(self, rows: Sequence[Row]) -> Op[None]:
        yield from self._ensure_locked([row.id for row in rows])
        for row in rows:
            if draft := self._drafts.get(row.id):
                draft.row, draft.payloads = None, dict.fromkeys(_OUTSIDE_ROW)
            if row.entries or row.watched:
                self._actions.append(("delete_history_and_edges", str(row.id)))
        yield from self.drop_journals([row.id for row in rows])

    def append(self, entries: Sequence[tuple[int, int, str]]) -> Op[None]:
        yield from self.begin()
        for job_id, number, text in entries:
            self._actions.append(("append_history", str(job_id), number % HISTORY_LIMIT, f"{number} {text}"))

    def link(self, edges: Sequence[Edge]) -> Op[None]:
        yield from self.begin()
        self._new_edges += edges
        self._actions += (("link", pack(*edge)) for edge in edges)

    def add_blocker_results(self, blockers: Collection[int], policy: str | None, *, met: bool) -> Op[None]:
        yield from self.begin()
        self._actions.append(("add_blocker_results", list(map(str, blockers)), policy, met))

    def take_blocker_results(self, ids: Collection[int]) -> Op[list[BlockerResult]]:
        yield from self._ensure_locked(ids)
        asked = [str(job_id) for job_id in set(ids) - self._results_taken]
        self._results_taken.update(ids)
        results = [BlockerResult(*fields) for fields in unpack((yield from self.query("blocker_results", ids=asked)))]
        counts = Counter(str(result.job) for result in results)
        self._actions += (("take_blocker_results", job_id, counts[job_id]) for job_id in asked)
        return results

    def lock_record(self, kind: str, name: str) -> Op[str]:
        return (yield from self.lock_records(kind, [name]))[name]

    def lock_records(self, kind: str, names: Collection[str]) -> Op[dict[str, str]]:
        yield from self.begin()
        if new := [name for name in names if (kind, name) not in self._records]:
            for name, text in zip(
                new, (yield from self._lock(records=[f"{kind}:{name}" for name in new])), strict=True
            ):
                self._note_digest(f"record:{kind}:{name}", text)
                self._records[kind, name] = record(text).value if text else ""
                self._actions.append(("touch", kind, name))
        return {name: self._records[kind, name] for name in names}

    def lock_items(self, span: Span) -> Op[list[Item]]:
        yield from self.begin()
        while seen := (yield from self.items([span]))[0]:
            texts = yield from self._lock(items=[item.name for item in seen])
            if texts == [item_text(item).encode() for item in seen]:  # or some have moved between the two reads
                for item, text in zip(seen, texts, strict=True):
                    self._note_digest(f"item:{item.name}", text)
                break
        return seen

    def lock_item(self, initial: Item) -> Op[Item]:
        yield from self.begin()
        [text] = yield from self._lock(items=[initial.name])
        self._note_digest(f"item:{initial.name}", text)
        if text:
            return read_item(text)
        yield from self.put_items([initial])
        return initial

    def put_items(self, items: Sequence[Item]) -> Op[None]:
        if items:
            if not self._begun:  # it reads nothing, so a caller's MULTI can take it
                yield from self.begin()
            self._actions += (("put_item", item_text(item)) for item in items)

    def drop_items(self, items: Sequence[Item]) -> Op[None]:
        if items:
            yield from self.begin()
            self._actions += (("drop_item", item.name, str(item.stamp)) for item in items)

    def add_to_journal(self, entry: JournalEntry) -> Op[bool]:
        [found] = yield from self.journal_pages([JournalSpan(*entry[:4], 1)])
        if found and found[0].seq == entry.seq:
            return False
        yield from self.put_journal([entry])
        return True

    def put_journal(self, entries: Sequence[JournalEntry]) -> Op[None]:
        yield from self.begin()
        for job_id, kind, name, seq, step, value in entries:
            self._actions.append(("put_journal", str(job_id), f"{kind}\1{name}\1", str(seq), f"{step}\1{value}"))

    def trim_journal(self, job_id: int, kind: str, name: str, before: int, start: int = 0) -> Op[None]:
        yield from self.begin()
        self._actions.append(("trim_journal", str(job_id), f"{kind}\1{name}\1", str(start), str(before)))

    def drop_journals(self, ids: Collection[int], kind: str | None = None) -> Op[None]:
        if ids:
            yield from self.begin()
            names = list(map(str, ids))
            self._actions.append(("drop_from_journals", names, kind) if kind else ("drop_journals", names))

    def put(self, kind: str, values: Mapping[str, str], lifetime: int | None = None) -> Op[None]:
        yield from self.begin()
        for name, value in values.items():
            self._records[kind, name] = value
            self._actions.append(("put", kind, name, value, lifetime or 0))

    def drop(self, kind: str, names: Collection[str]) -> Op[None]:
        yield from self.begin()
        for name in names:
            self._records[kind, name] = ""
            self._actions.append(("drop", kind, name))

    def expire(self, limit: int) -> Op[int]:
        return int((yield from self._maintain("expire", limit=limit)))

    def _maintain(self, name: str, **body: Any) -> Op[Any]:
        self.refuse_in_caller_tx()
        return (yield self.script_request(scripts.MAINTENANCE, {"name": name, **body}))

    def _lock(self, **body: Any) -> Op[Any]:
        now, reserved, found = yield self.script_request(scripts.LOCK, body)
        self._reply_time = int(now)
        self._has_reservation |= bool(reserved)
        return found

    def _ensure_locked(self, ids: Collection[int]) -> Op[None]:
        yield from self.lock([job_id for job_id in ids if job_id not in self._drafts])

    def _note_digest(self, key: str, value: bytes | None) -> None:
        self._digests.setdefault(key, sha1(value, usedforsecurity=False).hexdigest() if value else "")

    def _draft(self, row: Row, revision: int) -> _Draft:
        row.args = row.output = UNREAD
        draft = self._drafts[row.id] = _Draft(row, revision)
        return draft

    def _drafts_with_keys(self, hashes: Collection[str]) -> dict[str, Row]:
        """By key hash, the jobs that have these keys, among those that we have locked or inserted."""
        asked = set(hashes)
        ours = (draft.row for draft in self._drafts.values() if draft.row) if asked else ()
        return {row.key_hash: row for row in ours if row.key_hash and row.key_hash in asked}
