"""Live output as it is stored. A *stream* is the values of one topic of one job, at positions from 1.

A value is *tentative* from when the worker writes it until a checkpoint, a wait or the step's end *keeps* it. Tentative
values are always the end of their stream, and count only while the attempt that wrote them holds its claim. So whatever
ends an attempt (a failure, a crash, a cancel, version 1's reaper) withdraws them without writing anything. Readers work
that out, and the next attempt to write replaces them with a *withdrawal*, which takes the next position.

A stream has two writers: the worker's background writer, and the commits that keep values. Each has a head and entries
of its own, since a handler's transaction under REPEATABLE READ could not replace one that was written after it began.
So the same values may be stored twice, and readers pass over the second copy.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Final, NamedTuple

import msgspec

from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.emitted import Emitted
from towline._jobs.row import Row
from towline._store.contract import StoreTransaction
from towline._store.values import JournalEntry, JournalSpan

_HEADS: Final = "stream"
_KEPT, _WRITTEN = 0, 1  # the two writers, and the `seq` of each one's head
#: An entry holds consecutive values or a withdrawal.
_VALUES: Final = "chunks"
_ENTRIES_IN_A_PAGE: Final = 100


class Stream(NamedTuple):
    job: int
    topic: str


class _Head(msgspec.Struct, omit_defaults=True):
    #: The last position that is kept, or that is written.
    position: int = 0
    #: The attempt that wrote it. Its values follow `base`, less the first `repeats` that it emits outside `once`.
    token: int | None = None
    base: int = 0
    repeats: int = 0
    #: How many values `step` has emitted outside `once`, up to `position`. A rerun of it counts afresh.
    step: int = 0
    reruns: int = 0
    outside: int = 0


class _Entry(msgspec.Struct, omit_defaults=True):
    values: list[msgspec.Raw] = []
    #: For a withdrawal: the first position that it took back, and the last one before it that is kept.
    first_withdrawn: int = 0
    rewind_to: int = 0


class _Heads(NamedTuple):
    kept: _Head
    written: _Head

    @property
    def last(self) -> int:
        return max(self.kept.position, self.written.position)

    @property
    def settled(self) -> int:
        """Nothing up to this position is tentative."""
        return max(self.kept.position, self.written.base)

    def withdrawal(self) -> _Entry:
        return _Entry(first_withdrawn=self.settled + 1, rewind_to=self.kept.position)

    def look_abandoned(self, row: Row | None) -> bool:
        return self.last > self.settled and not (row and row.runs_under(self.written.token))


def _seq(last_position: int, writer: int = 0) -> int:
    """Entries sort by the last position that they hold, and the two writers never give theirs the same number."""
    return 2 * last_position + writer


def _read_heads(db: StoreTransaction, streams: Collection[Stream]) -> Op[dict[Stream, _Heads]]:
    pages = yield from db.journal_pages([JournalSpan(job, _HEADS, topic, 0, 2) for job, topic in streams])
    stored = ({entry.seq: msgspec.json.decode(entry.value, type=_Head) for entry in page} for page in pages)
    return {
        stream: _Heads(heads.get(_KEPT, _Head()), heads.get(_WRITTEN, _Head()))
        for stream, heads in zip(streams, stored, strict=True)
    }


def put(db: StoreTransaction, emitted: Sequence[tuple[Row, Emitted]], *, keep: bool) -> Op[None]:
    """Store values of running attempts, whose jobs are locked. It is safe to repeat."""
    found = yield from _read_heads(db, [Stream(row.id, each.topic) for row, each in emitted])
    entries, writer = [], _KEPT if keep else _WRITTEN
    for row, each in emitted:
        heads, reruns = found[Stream(row.id, each.topic)], extra.read(row.extra, row.step).reruns
        if ours := next((head for head in heads if head.token == row.token), None):
            base, repeats = ours.base, ours.repeats
        else:
            resumed = (heads.kept.step, heads.kept.reruns) == (row.step, reruns)
            base, repeats = heads.last, heads.kept.outside if resumed else 0
            if heads.last > heads.settled:
                base += 1
                # The attempt's first write makes the withdrawal. A handler's older snapshot may not show that write.
                if not each.started:
                    yield from db.trim_journal(row.id, _VALUES, each.topic, _seq(base), _seq(heads.settled + 1))
                    text = write(heads.withdrawal())
                    entries.append(JournalEntry(row.id, _VALUES, each.topic, _seq(base, writer), 0, text))
        for segment in each.segments:
            position, values = base + segment.end.values_stored(repeats), segment.new_values(repeats)
            if values and position > heads.last:
                text = f'{{"values":[{",".join(values)}]}}'
                entries.append(JournalEntry(row.id, _VALUES, each.topic, _seq(position, writer), 0, text))
        position = max(base + each.end.values_stored(repeats), heads.kept.position)
        head = _Head(position, row.token, base, repeats, row.step, reruns, max(each.end.outside, repeats))
        entries.append(JournalEntry(row.id, _HEADS, each.topic, writer, 0, write(head)))
    yield from db.put_journal(entries)


def keep(db: StoreTransaction, row: Row, emitted: Sequence[Emitted]) -> Op[None]:
    """Store and keep these values of a locked job's running attempt."""
    if emitted:
        yield from put(db, [(row, each) for each in emitted], keep=True)


def append(db: StoreTransaction, by_claim: dict[tuple[int, int], list[Emitted]]) -> Op[dict[tuple[int, int], bool]]:
    """Store tentative values, given by job id and token.

    Returns whether each claim still holds. It leaves out, and stores nothing for, a job that another has locked.
    """
    ids = {job_id for job_id, _ in by_claim}
    locked = {row.id: row for row in (yield from db.lock(ids, skip=True))}
    busy = {row.id for row in (yield from db.read(ids - locked.keys()))} if len(locked) < len(ids) else set()
    holds, emitted = {}, list[tuple[Row, Emitted]]()
    for (job_id, token), topics in by_claim.items():
        row = locked.get(job_id)
        if row and row.runs_under(token):
            holds[job_id, token] = True
            emitted += ((row, each) for each in topics)
        elif job_id not in busy:
            holds[job_id, token] = False
    yield from put(db, emitted, keep=False)
    return holds


def topics(db: StoreTransaction, job_id: int) -> Op[list[str]]:
    """Those that a job has emitted on, by name."""
    return list(dict.fromkeys(entry.name for entry in (yield from db.journal(job_id, _HEADS))))


class Extent(NamedTuple):
    """How far a stream can be read."""

    last: int
    #: A withdrawal that comes after that and is not stored yet, and its position.
    withdrawal: tuple[int, _Entry] | None = None

    @property
    def end(self) -> int:
        return self.withdrawal[0] if self.withdrawal else self.last


def extents(
    db: StoreTransaction, ids: Collection[int], streams: Collection[Stream]
) -> Op[tuple[dict[int, Row], dict[Stream, Extent]]]:
    """The rows of the jobs that exist, and the extents of their streams, which are no older than the rows."""
    rows = {row.id: row for row in (yield from db.read(ids))}
    found = yield from _read_heads(db, streams)
    known = {stream: Extent(heads.last) for stream, heads in found.items()}
    if doubtful := [stream for stream, heads in found.items() if heads.look_abandoned(rows.get(stream.job))]:
        # The attempt may have started after its row was read, or have kept its values since its head was.
        later = {row.id: row for row in (yield from db.read({stream.job for stream in doubtful}))}
        for stream, heads in (yield from _read_heads(db, doubtful)).items():
            abandoned = heads == found[stream] and heads.look_abandoned(later.get(stream.job))
            known[stream] = Extent(heads.settled, (heads.last + 1, heads.withdrawal()) if abandoned else None)
    return rows, known


class StoredChunk(NamedTuple):
    position: int
    value: str | None  # JSON
    rewind_to: int | None = None


class ChunkPage(NamedTuple):
    chunks: list[StoredChunk]
    #: The position to read on from, which may be past a withdrawal that this reader had no need of.
    after: int


def pages(db: StoreTransaction, readers: Sequence[tuple[Stream, int, Extent]]) -> Op[list[ChunkPage]]:
    """What comes next for each reader, which has read its stream up to a position."""
    behind = [(stream, after) for stream, after, extent in readers if after < extent.last]
    spans = [JournalSpan(job, _VALUES, topic, _seq(after + 1), _ENTRIES_IN_A_PAGE) for (job, topic), after in behind]
    entries = dict(zip(behind, (yield from db.journal_pages(spans)), strict=True))
    return [_page(entries.get((stream, after), ()), after, extent) for stream, after, extent in readers]


def _page(stored: Sequence[JournalEntry], after: int, extent: Extent) -> ChunkPage:
    chunks: list[StoredChunk] = []
    for entry in stored:
        if after < (last := entry.seq // 2) <= extent.last:
            chunks += _chunks(last, msgspec.json.decode(entry.value, type=_Entry), after)
            after = last
    if extent.withdrawal and extent.last <= after < extent.end:
        chunks += _chunks(*extent.withdrawal, after)
        after = extent.end
    return ChunkPage(chunks, after)


def _chunks(last: int, entry: _Entry, after: int) -> Iterator[StoredChunk]:
    if 0 < entry.first_withdrawn <= after:
        yield StoredChunk(last, None, entry.rewind_to)
    for position, value in enumerate(entry.values, last - len(entry.values) + 1):
        if position > after:
            yield StoredChunk(position, bytes(value).decode())
