"""The contract's reads, as Redis has them stored."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Final

import msgspec

from towline._common.errors import TransactionError
from towline._db.contract import Mode, Op
from towline._jobs import extra
from towline._jobs.row import Row
from towline._jobs.states import CANCELLED, DEAD, PENDING, RETRYING, State
from towline._store.contract import Clock, side_by_side
from towline._store.redis import rows, scripts
from towline._store.redis.rows import pack, unpack
from towline._store.redis.scripts import Request, Script
from towline._store.values import (
    SCHEMA_RECORDS,
    Candidate,
    ClaimRequest,
    Edge,
    Filter,
    FinishedGroup,
    Head,
    Item,
    JournalEntry,
    JournalSpan,
    NextDue,
    OrderKey,
    Record,
    RunningGroup,
    Schema,
    Span,
    StateCount,
)

#: The most jobs that one script reads, so that no other client waits long for it.
_BATCH: Final = 1000
_SIFT_SCRIPTS: Final = 8
_STATES: Final = [state.value for state in State]
_NO_MORE: Final = 2**63

_LANE_MEMBER: Final = re.compile(r"([^\x01\n]*)\x01(\d{3})[A-Z](\d+)[A-Z](\d+)")
_encode: Final = msgspec.json.Encoder().encode


class Reads:
    combines = False

    def __init__(self, mode: Mode, clock: Clock | None) -> None:
        self.mode = mode
        self.clock = clock
        #: The server's time, if it came with the latest reply. It saves the next `now` a request.
        self._reply_time: int | None = None

    def script_request(self, script: Script, body: dict[str, Any], locked_keys: Sequence[str] | None = None) -> Request:
        self._reply_time = None
        return Request(script, str(self.clock()) if self.clock else "", _encode(without_nones(body)), locked_keys)

    def query(self, name: str, **body: Any) -> Op[Any]:
        self.refuse_in_caller_tx()
        return (yield self.script_request(scripts.READS, {"name": name, **body}))

    def refuse_in_caller_tx(self) -> None:
        if self.mode is Mode.CALLER_TX:
            raise TransactionError(
                "on Redis, tx= takes only plain enqueues, with no key and no blockers: anything else has to read "
                "before it writes, and a MULTI gives no answers until it has run; make this call without tx="
            )

    def server_settings(self) -> Op[tuple[dict[str, str], str]]:
        """INFO's fields, or none if we may not run it; and the names of the commands that we need and may not run."""
        info, refused = yield from self.query("settings")
        return dict(line.partition(":")[::2] for line in info.decode(errors="replace").splitlines()), refused.decode()

    def now(self) -> Op[int]:
        reply_time, self._reply_time = self._reply_time, None
        if self.clock:
            return self.clock()
        return reply_time or int((yield self.script_request(scripts.READS, {"name": "now"})))

    def schema(self) -> Op[Schema | None]:
        return Schema.from_records((yield from self.records("schema", SCHEMA_RECORDS)))

    def read(self, ids: Collection[int], *, payloads: bool = False) -> Op[list[Row]]:
        replies = yield from self._query_in_batches("jobs", ids, payloads=payloads)
        return [each.row for reply in replies for each in rows.decode(reply)]

    def payload_sizes(self, ids: Collection[int]) -> Op[dict[int, int]]:
        replies = yield from self._query_in_batches("payload_sizes", ids)
        return {int(job_id): size for reply in replies for job_id, size in reply}

    def by_key(self, hashes: Collection[str]) -> Op[list[Row]]:
        replies = yield from self._query_in_batches("by_key", hashes)
        return [each.row for reply in replies for each in rows.decode(reply)]

    def page(self, match: Filter, before: int | None, limit: int, *, payloads: bool = True) -> Op[list[Row]]:
        body = match._asdict() | {
            "states": list(dict.fromkeys(match.states or _STATES)),
            "key": None if match.key is None else pack(match.key),
            "since": None,
            "until": None,
        }
        found: list[Row] = []
        # The script narrows by index, and `_matches` decides, so a page may take several requests.
        before, size = before or _NO_MORE, limit
        while len(found) < limit:
            setback, reply = yield from self.query("page", before=str(before), limit=size, payloads=payloads, **body)
            page = [each.row for each in rows.decode(reply)]
            found += (row for row in page if _matches(row, match))
            too_old = match.since is not None and page and page[-1].created_at + int(setback) < match.since
            if len(reply[0]) < size or too_old:
                break
            before, size = int(reply[0][-1]), max(limit, 100)
        return found[:limit]

    def sift(self, match: Filter, patterns: Sequence[str], ids: range, limit: int) -> Op[tuple[list[Row], int]]:
        found: list[Row] = []
        reached = ids.stop
        for _ in range(_SIFT_SCRIPTS):
            count = min(reached - ids.start, _BATCH)
            seen, reply = yield from self.query("sift", first=str(reached - 1), count=count, patterns=patterns)
            found += (each.row for each in rows.decode(reply) if _matches(each.row, match))
            reached -= seen
            if len(found) >= limit or reached == ids.start:
                break
        return found[:limit], found[limit - 1].id if len(found) >= limit else reached

    def history(self, job_id: int) -> Op[list[str]]:
        entries = [entry.decode().partition(" ") for entry in (yield from self.query("history", id=str(job_id)))]
        return [entry[2] for entry in sorted(entries, key=lambda entry: int(entry[0]))]

    def count_jobs(self) -> Op[list[StateCount]]:
        groups, times = yield from self.query("count_jobs", states=_STATES)
        counts: Counter[tuple[str, str, str]] = Counter()
        for state, task, queue, _, _, count, _ in unpack(groups):
            counts[state, task, queue] += count
        oldest: dict[tuple[str, str, str], int] = {}
        for task, queue, run_at in unpack(times):
            if run_at is not None:
                oldest[PENDING, task, queue] = min(run_at, oldest.get((PENDING, task, queue), run_at))
        return [StateCount(*group, count, oldest.get(group)) for group, count in counts.items()]

    def failures(self) -> Op[list[tuple[str, str, str, int, int]]]:
        totals: dict[tuple[str, str, str], tuple[int, int]] = {}
        groups = yield from self.query("groups", states=[DEAD, RETRYING])
        for state, task, _, error, _, count, newest in unpack(groups):
            so_far = totals.get((state, task, error or ""), (0, 0))
            totals[state, task, error or ""] = so_far[0] + count, max(so_far[1], newest)
        return [(*kind, *total) for kind, total in totals.items()]

    def count_due(self, until: int, limit: int) -> Op[int]:
        return min(int((yield from self.query("count_due", last=str(until)))), limit)

    def behind_failures(self, among: int, limit: int) -> Op[list[tuple[int, str]]]:
        """A page of one group at a time, since nothing else runs while a script does."""
        found: dict[tuple[int, str], None] = {}
        left = dict.fromkeys((DEAD, CANCELLED), among)
        groups = unpack((yield from self.query("groups", states=list(left))))
        for state, *name, count, _ in sorted(groups, key=lambda group: -group[-1]):
            for first in range(0, min(count, left[state]), _BATCH):
                size = min(_BATCH, count - first, left[state])
                page = {"group": f"{state}:{pack(*name)}", "first": first, "last": first + size - 1, "limit": limit}
                found |= dict.fromkeys((int(job), state) for job in (yield from self.query("blocked_behind", **page)))
                left[state] -= size
                if len(found) >= limit:
                    return list(found)[:limit]
        return list(found)

    def edges(self, job_id: int, step: int, after: int, limit: int) -> Op[list[Edge]]:
        texts = yield from self.query("edges", id=str(job_id), step=str(step), first=str(after + 1), limit=limit)
        return [Edge(*fields) for fields in unpack(texts)]

    def failed_blockers(self, job_id: int, step: int, limit: int) -> Op[list[Edge]]:
        found: list[Edge] = []
        after = None
        while True:
            last, texts = yield from self.query(
                "failed_blockers", id=str(job_id), step=str(step), after=after, limit=_BATCH
            )
            found += (Edge(*fields) for fields in unpack(texts))
            if not last or len(found) >= limit:
                return found[:limit]
            after = last.decode()

    def owned(self, ids: Collection[int]) -> Op[list[int]]:
        return [edge.blocker for edge in (yield from self._edges("all_edges", ids)) if edge.owned]

    def dependants(self, ids: Collection[int]) -> Op[list[Edge]]:
        return (yield from self._edges("dependants", ids))

    def with_blocker_results(self, after: int, limit: int) -> Op[list[int]]:
        ids = yield from self.query("with_blocker_results", after=str(after), limit=limit)
        return [int(job_id) for job_id in ids]

    def next_due(self) -> Op[NextDue]:
        now, due_at, has_blocker_results = yield from self.query("next_due")
        return NextDue(int(now), None if due_at is None else int(due_at), bool(has_blocker_results))

    def urgent_due(self, limit: int, among: int) -> Op[list[int]]:
        """A page at a time, since nothing else runs while a script does."""
        due: list[int] = []  # an id, its priority, and so on
        start, least = "-", limit + 1
        for _ in range(0, among, _BATCH):
            last, found = yield from self.query("due", start=start, least=least, limit=min(among, _BATCH))
            due += rows.numbers(found)
            if not last:
                break
            start, least = f"({last.decode()}", 0
        ranked = sorted(zip(due[::2], due[1::2], strict=True), key=lambda job: -job[1])
        return [job_id for job_id, _ in ranked[:limit]]

    def peek(self, request: ClaimRequest) -> Op[list[OrderKey]]:
        return [head.key for head in (yield from self._heads("peek", claim=claim_body(request)))]

    def count_unclaimable(self, request: ClaimRequest) -> Op[int]:
        return int((yield from self.query("count_unclaimable", claim=claim_body(request._replace(lanes=None)))))

    def lane_heads(self, tasks: Sequence[str] | None) -> Op[list[Head]]:
        return sorted((yield from self._heads("lane_heads", tasks=tasks)))

    def lane_heads_page(self, start: str, limit: int) -> Op[tuple[list[Head], str]]:
        firsts, start = yield from self._first_jobs("lane", start, limit)
        return [Head.of(row) for row in firsts], start

    def partition_heads(self, task: str, queue: str, after: str, limit: int) -> Op[list[Head]]:
        lane = pack(task, queue)
        return (yield from self._heads("partition_heads", lane=lane, after=pack(after)[1:-1], limit=limit))

    def next_partitions(self, afters: Sequence[tuple[str, str, str]]) -> Op[list[Head]]:
        return self._in_lanes([(task, queue, f"[{part}\2", "+", 1) for task, queue, part in afters])

    def first_in_partitions(self, partitions: Sequence[tuple[str, str, str, int]]) -> Op[list[Head]]:
        return self._in_lanes([(task, queue, f"[{part}\1", f"({part}\2", n) for task, queue, part, n in partitions])

    def candidates(self, partitions: Sequence[tuple[str, str, str, int]]) -> Op[list[Candidate]]:
        heads = yield from self.first_in_partitions(partitions)
        ids = [head.id for head in heads]
        found, sizes = yield from self.together(self.read(ids), self.payload_sizes(ids))
        crashes = {row.id: row.crashes for row in found}
        return [Candidate(head, crashes.get(head.id, 0), sizes.get(head.id, 0)) for head in heads]

    def _in_lanes(self, ranges: list[tuple[str, str, str, str, int]]) -> Op[list[Head]]:
        """A lane's index has all else of a head in each of its members, so only the rows that expire are read."""
        if not ranges:
            return []
        found, expiring = yield from self.query("in_lanes", ranges=[(pack(*each[:2]), *each[2:]) for each in ranges])
        deadlines = {str(each.row.id): extra.deadline_of(each.row) for each in rows.decode(expiring)}
        return [
            Head(task, queue, part, 500 - int(urgency), int(run_at), int(job_id), PENDING, deadlines.get(job_id))
            for (task, queue, *_), members in zip(ranges, found, strict=True)
            for part, urgency, run_at, job_id in _LANE_MEMBER.findall(members.decode())
        ]

    def items(self, spans: Sequence[Span], tags: Collection[str] | None = None) -> Op[list[list[Item]]]:
        if not spans:
            return []
        asked = [(span.list or "", *span[1:]) for span in spans]
        found = yield from self.query("items", spans=asked, tags=None if tags is None else list(tags))
        return [[read_item(text) for text in texts if text] for texts in found]

    def journal(self, job_id: int, kind: str) -> Op[list[JournalEntry]]:
        return _journal_entries(job_id, (yield from self.query("journal", id=str(job_id), kind=kind)))

    def journal_pages(self, spans: Sequence[JournalSpan]) -> Op[list[list[JournalEntry]]]:
        if not spans:
            return []
        asked = [(str(job_id), f"{kind}\1{name}", str(start), limit) for job_id, kind, name, start, limit in spans]
        found = yield from self.query("journal_pages", spans=asked)
        return [_journal_entries(span.job, texts) for span, texts in zip(spans, found, strict=True)]

    def count_journal(self, job_id: int, kind: str) -> Op[int]:
        return int((yield from self.query("count_journal", id=str(job_id), kind=kind)))

    def with_journals(self, after: int, limit: int) -> Op[list[int]]:
        return [int(job_id) for job_id in (yield from self.query("with_journals", after=str(after), limit=limit))]

    def together(self, *reads: Op[Any]) -> Op[list[Any]]:
        return side_by_side(reads, self._as_one_script)

    def _as_one_script(self, requests: list[Request]) -> Op[Sequence[Any]]:
        assert all(request.script is scripts.READS for request in requests)
        if len(requests) == 1:
            return [(yield requests[0])]
        replies: list[Any] = yield from self.query("together", reads=[msgspec.Raw(each.body) for each in requests])
        return replies

    def slots_in_use(self, gates: Collection[str], ending: Collection[int] = ()) -> Op[dict[str, int]]:
        if not gates:
            return {}
        counts = yield from self.query("slots_in_use", gates=[pack(gate) for gate in gates])
        return {gate: count for gate, count in zip(gates, counts, strict=True) if count}

    def first_at_gates(self, gates: Collection[str]) -> Op[dict[str, Head]]:
        found = yield from self._rows("first_at_gates", gates=[pack(gate) for gate in gates])
        return {row.gate or "": Head.of(row) for row in found}

    def running_groups(self) -> Op[list[RunningGroup]]:
        starts: dict[tuple[int, str, str], list[int]] = {}
        for _, task, queue, holder, _, started_at in unpack((yield from self.query("running"))):
            starts.setdefault((holder, task, queue), []).append(started_at)
        return [RunningGroup(*group, len(times), min(times)) for group, times in starts.items()]

    def claims(self, holder: int) -> Op[list[tuple[int, int, str, int]]]:
        running = unpack((yield from self.query("running", holder=str(holder))))
        return [(job_id, token, task, started_at) for job_id, task, _, _, token, started_at in running]

    def finished_groups(self, start: str, limit: int) -> Op[tuple[list[FinishedGroup], str]]:
        oldest, start = yield from self._first_jobs("shelf", start, limit)
        return [FinishedGroup(row.state, row.task, row.queue, row.kept_from or 0) for row in oldest], start

    def finished_before(self, group: FinishedGroup, until: int, limit: int) -> Op[list[int]]:
        index = {"state": group.state, "lane": pack(group.task, group.queue)}
        ids = yield from self.query("finished_before", **index, oldest=str(group.oldest), last=str(until), limit=limit)
        return [int(job_id) for job_id in ids]

    def records(self, kind: str, names: Collection[str] | None = None) -> Op[dict[str, Record]]:
        if names is not None and not names:
            return {}
        found, texts = yield from self.query("records", kind=kind, names=None if names is None else list(names))
        return {name.decode(): record(text) for name, text in zip(found, texts, strict=True) if text}

    def some_records(self, kind: str, limit: int) -> Op[dict[str, Record]]:
        names: dict[str, None] = {}
        cursor = "0"
        while True:
            following, page = yield from self.query("record_names", kind=kind, start=cursor, limit=limit)
            names |= dict.fromkeys(name.decode() for name in page)
            if (cursor := following.decode()) == "0" or len(names) >= limit:
                return (yield from self.records(kind, list(names)[:limit]))

    def _rows(self, name: str, **body: Any) -> Op[list[Row]]:
        return [each.row for each in rows.decode((yield from self.query(name, **body)))]

    def _first_jobs(self, kind: str, start: str, limit: int) -> Op[tuple[list[Row], str]]:
        cursor, found = yield from self.query("first_jobs", kind=kind, start=start or "0", limit=limit)
        return [each.row for each in rows.decode(found)], "" if cursor == b"0" else cursor.decode()

    def _heads(self, name: str, **body: Any) -> Op[list[Head]]:
        return [Head.of(row) for row in (yield from self._rows(name, **body))]

    def _edges(self, name: str, ids: Collection[int]) -> Op[list[Edge]]:
        replies = yield from self._query_in_batches(name, ids)
        return [Edge(*fields) for reply in replies for fields in unpack(reply)]

    def _query_in_batches(self, name: str, ids: Collection[int] | Collection[str], **body: Any) -> Op[list[Any]]:
        replies = []
        for batch in batches(ids):
            replies.append((yield from self.query(name, ids=batch, **body)))
        return replies


def without_nones(body: dict[str, Any]) -> dict[str, Any]:
    """Lua decodes a JSON null to a value that counts as true."""
    return {name: value for name, value in body.items() if value is not None}


def batches(values: Collection[int] | Collection[str]) -> Iterator[list[str]]:
    texts = list(dict.fromkeys(map(str, values)))
    return (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))


def claim_body(request: ClaimRequest) -> dict[str, Any]:
    body = without_nones({"limit": request.limit, "max_bytes": request.max_bytes, "ahead": request.ahead})
    if request.lanes is not None:
        return {**body, "lanes": [pack(*lane) for lane in dict.fromkeys(request.lanes)]}
    return without_nones({**body, "tasks": request.tasks, "queues": request.queues})


def record(text: bytes) -> Record:
    stamp, _, value = text.partition(b"\n")
    return Record(value.decode(), int(stamp.partition(b",")[0]))


def item_text(item: Item) -> str:
    """As `put_item` in storage.lua takes it."""
    return "\1".join((item.list, item.sort_key, item.tag, item.name, str(item.stamp), item.value))


def read_item(text: bytes) -> Item:
    in_list, sort_key, tag, name, stamp, value = text.decode().split("\1")
    return Item(name, in_list, sort_key, tag, value, int(stamp))


def _matches(row: Row, match: Filter) -> bool:
    return (
        (not match.states or row.state in match.states)
        and (match.tasks is None or row.task in match.tasks)
        and match.queue in (None, row.queue)
        and match.key in (None, row.job_key)
        and match.error_type in (None, row.error_type)
        and (match.since is None or row.created_at >= match.since)
        and (match.until is None or row.created_at < match.until)
    )


def _journal_entries(job_id: int, texts: Sequence[bytes]) -> list[JournalEntry]:
    fields = (text.decode().split("\1") for text in texts)
    return [JournalEntry(job_id, kind, name, int(seq[1:]), int(step), value) for kind, name, seq, step, value in fields]
