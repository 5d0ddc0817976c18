"""Where PostgreSQL does in one statement what portable SQL does in several."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, Final

from msgspec import json, to_builtins

from towline._db.contract import Mode, Op, Rows, Statement
from towline._jobs.outcome import Completion, any_watched
from towline._jobs.row import CLAIM_COLUMNS, Claim, NewRow
from towline._store.postgres.encoding import JSON_PARAMETERS, escape_json
from towline._store.postgres.schema import PostgresMigrator
from towline._store.sql.claims import COMPLETE, START, UNPAUSED
from towline._store.sql.flow import HEAD
from towline._store.sql.jobs import due_jobs, insert_clauses, insert_one
from towline._store.sql.transaction import SqlTransaction
from towline._store.values import Claimant, ClaimRequest, Head, OrderKey, StateCount

# A queue's table is empty one minute and huge the next, so its statistics cannot be trusted. Every statement here
# is written for one index, and these settings leave the planner no other choice.
_PLANNER: Final = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_sort": "off",
    "enable_incremental_sort": "off",
    "enable_indexscan": "on",
    "enable_nestloop": "on",
    "enable_tidscan": "on",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "max_parallel_workers_per_gather": "0",
}
_TEXTS: Final = frozenset(
    """state task queue part worker origin gate key_hash zone error_type job_key meta error fallback args output
       extra policy entry kind name body list sort_key tag low high seen""".split()  # noqa: SIM905
)
# Drivers are slow over each element of an array, so most go as one text. These large ones need no quoting, since they
# are JSON, which escapes the separator.
_JOINED: Final = ("args", "result")
_SEPARATOR: Final = "\x1e"
_SEQUENCE: Final = "(SELECT pg_get_serial_sequence(:table, 'id')::regclass)"
_MAY_USE_SEQUENCE: Final = f"(SELECT has_sequence_privilege({_SEQUENCE}::oid, 'USAGE, UPDATE'))"
_FIRST: Final = -(2**62)
#: The fields of a `Completion`.
_DONE: Final = ("id", "token", "result", "watched")
_LANE: Final = ("task", "queue", "part")
#: A range of an index: after the key (`urgency`, `due`, `past`), and before the urgency `short_of`.
#: An urgency is minus a priority.
_SPAN: Final = ("urgency", "due", "past", "short_of")
#: How long a worker may sit between completing a job in a handler's transaction and the commit,
#: before the server lets go of the job.
COMMIT_WITHIN: Final = "set_config('idle_in_transaction_session_timeout', '10000', true)"
# PostgreSQL runs commits that NOTIFY one at a time, so of those that overlap only the first sends it. Nor is it sent
# when the server's queue of notifications is filling up, since a full one would fail the commit.
_WAKE: Final = """CASE WHEN pg_try_advisory_xact_lock(hashtext('{prefix}wake')) AND pg_notification_queue_usage() < 0.5
    THEN pg_notify('{prefix}wake', :message)::text END"""

#: Follows `_close_edges`.
_ADD_RESULTS: Final = "INSERT INTO {marks} (job, step, met) SELECT job, step, COUNT(*) FROM met GROUP BY job, step"


def _close_edges(where: str) -> str:
    return f"met AS (UPDATE {{edges}} SET closed = 1 WHERE {where} RETURNING job, step)"


def _type(column: str) -> str:
    return "text" if column in _TEXTS else "bigint"


def _array(column: str) -> str:
    if column in _JOINED:
        return f"string_to_array(:each_{column}, chr({ord(_SEPARATOR)}))"
    return f":each_{column}{'' if column in JSON_PARAMETERS else '::text'}::{_type(column)}[]"


def unnest(columns: Collection[str]) -> str:
    """Parallel arrays as the table `u`: any number of rows in a fixed number of parameters."""
    return f"unnest({', '.join(map(_array, columns))}) AS u({', '.join(columns)})"


def _arrays(columns: Mapping[str, Sequence[Any]]) -> dict[str, str | list[Any]]:
    return {f"each_{name}": _array_parameter(name, values) for name, values in columns.items()}


def _array_parameter(column: str, values: Sequence[Any]) -> str | list[Any]:
    if column in _JOINED:
        return _SEPARATOR.join(values)
    if column in JSON_PARAMETERS:  # `escape_json` may have to change each
        return list(values)
    listed = json.encode(values).decode()[1:-1]
    if "\\" in listed:  # only where nothing is escaped do JSON and PostgreSQL write a list alike
        quoted = (value and value.replace("\\", "\\\\").replace('"', '\\"') for value in values)
        listed = ",".join("NULL" if value is None else f'"{value}"' for value in quoted)
    return f"{{{listed}}}"


def by_columns(columns: Sequence[str], rows: Rows) -> dict[str, str | list[Any]]:
    """The parameters of `unnest`, for these rows."""
    return _arrays(dict(zip(columns, zip(*rows, strict=True) if rows else [()] * len(columns), strict=True)))


@lru_cache
def session_settings(scope: str, timeout: float, lock_wait: float) -> str:
    """The SET statements for our own connections. `scope` is SESSION, or LOCAL behind a pooler."""
    values = {
        **_PLANNER,
        "array_nulls": "on",
        "statement_timeout": min(round(timeout * 2000), 2**31 - 1),  # after our own deadline, to end what we gave up on
        "lock_timeout": max(round(lock_wait * 1000), 1),
        "idle_in_transaction_session_timeout": round(timeout * 1000),  # a frozen process must not keep its locks
    }
    return "; ".join(f"SET {scope} {name} = {value}" for name, value in values.items())


class Queries(PostgresMigrator, SqlTransaction):
    def open(self) -> Op[None]:
        if self.mode is Mode.BEHIND_POOLER:
            settings = session_settings("LOCAL", self.store.timeout, self.store.lock_wait)
            yield Statement(f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}")
        elif self.mode is Mode.HANDLER_TX:
            yield Statement(f"SELECT {COMMIT_WITHIN}")
        else:
            yield from super().open()

    def query(self, template: str, /, **params: Any) -> Op[Rows]:
        if self.mode is Mode.BEHIND_POOLER:  # our settings last only as long as a transaction
            yield from self.begin()
        if self.store.schema and (encoding := self.store.schema.narrow_encoding):
            params = escape_json(params, encoding)
        rows: Rows = yield self.store.statement(template, params)
        return rows

    def insert_rows(self, table: str, columns: Sequence[str], rows: Rows, replacing: Sequence[str] = ()) -> Op[None]:
        yield from self.write(
            f"INSERT INTO {{{table}}} ({', '.join(columns)}) SELECT * FROM {unnest(columns)}"
            + self.upsert(columns, replacing),
            **by_columns(columns, rows),
        )

    def delete_rows(self, table: str, key: Sequence[str], keys: Rows) -> Op[None]:
        match = " AND ".join(f"t.{column} = u.{column}" for column in key)
        yield from self.write(
            f"DELETE FROM {{{table}}} AS t USING {unnest(key)} WHERE {match}", **by_columns(key, keys)
        )

    def for_each(self, template: str, columns: Sequence[str], rows: Rows, /, **params: Any) -> Op[Rows]:
        if not rows:
            return []
        lateral = f"SELECT found.* FROM {unnest(columns)}, LATERAL ({template}) AS found"
        return (yield from self.query(lateral, **by_columns(columns, rows), **params))

    def update_each(
        self, ids: Sequence[int], varying: Mapping[str, Sequence[Any]], assignments: list[str], same: dict[str, Any]
    ) -> Op[None]:
        columns = {"id": ids, **varying}
        changes = ", ".join([*assignments, *(f"{column} = u.{column}" for column in varying)])
        yield from self.query(
            f"UPDATE {{jobs}} AS job SET {changes} FROM {unnest(columns)} WHERE job.id = u.id",
            **same,
            **_arrays(columns),
        )

    def delete_with_journals(self, ids: Sequence[int]) -> Op[None]:
        template = "WITH gone AS (DELETE FROM {journal} WHERE job IN :ids) DELETE FROM {jobs} WHERE id IN :ids"
        yield from self.write(template, ids=ids)

    def insert(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        if len(rows) != 1:
            return (yield from self.insert_in_chunks(rows))
        values = to_builtins(rows[0])
        added = yield from self.query(insert_one(*values), **values)
        return [added[0][0] if added else None]

    def insert_and_notify(self, row: NewRow, message: str) -> Op[tuple[int, bool]]:
        values = to_builtins(row)
        [(job_id, sent)] = yield from self.query(f"{insert_one(*values)}, {_WAKE}", message=message, **values)
        return job_id, sent is not None

    def insert_jobs(
        self, count: int, same: dict[str, Any], varying: Mapping[str, Sequence[Any]]
    ) -> Op[Sequence[int | None]]:
        columns, expressions = insert_clauses(
            {name: f":{name}::{_type(name)}" for name in same} | {name: f"u.{name}" for name in varying}
        )
        expressions = expressions.replace(":now", "(SELECT :now)")  # once, and not for each row
        source = unnest(varying) if varying else "generate_series(1, :count::int) AS u"
        params = {"count": count, **same, **_arrays(varying)}
        if "key_hash" not in varying and "key_hash" not in same:
            rows = yield from self.query(
                f"""WITH added AS (INSERT INTO {{jobs}} ({columns}) SELECT {expressions} FROM {source} RETURNING id)
                    SELECT ARRAY(SELECT id FROM added)""",
                **params,
            )
            return sorted(rows[0][0])
        # Ids follow the caller's order, but keys go in sorted, so that two batches cannot deadlock on them.
        template = f"""WITH numbered AS MATERIALIZED (<numbered>), added AS (
                INSERT INTO {{jobs}} (id, {columns}) SELECT u.id, {expressions} FROM numbered AS u
                ORDER BY {"u.key_hash" if "key_hash" in varying else "u.id"}
                ON CONFLICT (key_hash) WHERE key_hash IS NOT NULL DO NOTHING RETURNING id
            ) SELECT ARRAY(SELECT id FROM numbered) AS tried, ARRAY(SELECT id FROM added) AS added"""
        numbered = f"SELECT nextval({_SEQUENCE}) AS id, * FROM {source} WHERE {_MAY_USE_SEQUENCE}"
        params["table"] = self.store.expand("{jobs}")
        [(tried, added)] = yield from self.query(template.replace("<numbered>", numbered), **params)
        if not tried:
            params |= _arrays({"id": (yield from self._reserve_ids(count))})
            numbered = f"SELECT * FROM {unnest(['id', *varying])}"
            [(tried, added)] = yield from self.query(template.replace("<numbered>", numbered), **params)
        added = set(added)
        return [job_id if job_id in added else None for job_id in sorted(tried)]

    def _reserve_ids(self, count: int) -> Op[Sequence[int | None]]:
        """For a role that may not call `nextval`. An INSERT needs no such grant, and nobody else sees these rows."""
        yield from self.begin()
        ids = yield from self.insert_jobs(count, to_builtins(NewRow("cancelled", "", "", "", 0, "", 0)), {})
        yield from self.query("DELETE FROM {jobs} WHERE id IN :ids", ids=ids)
        return ids

    def complete_and_claim(
        self, done: Sequence[Completion], request: ClaimRequest | None, claimant: Claimant
    ) -> Op[tuple[Collection[int], list[Claim]]]:
        """One statement. Its snapshot could miss a new edge, so a job that has gained one is left undone."""
        watched = any_watched(done)
        if len(done) == 1 and not (request or watched):  # how a handler's transaction ends, so it is kept cheap
            setting = COMMIT_WITHIN if self.mode is Mode.HANDLER_TX else "NULL"
            rows = yield from self.query(
                f"""UPDATE {{jobs}} SET {COMPLETE}, output = :output
                    WHERE id = :job_id AND token = :token AND state = 'running' AND watched = 0
                    RETURNING id, {setting} AS setting""",
                **done[0]._asdict(),
            )
            return [row[0] for row in rows], []
        params: dict[str, Any] = {"token": claimant.token, "holder": claimant.holder, "worker": claimant.worker}
        if done:
            params |= by_columns(_DONE, done)
        if request:
            params |= _claimable_params(request)
        source = request and _to_claim(request.lanes is not None, request.queues is not None, request.ahead is not None)
        rows = yield from self.query(
            _complete_and_claim(bool(done), watched, self.mode is Mode.HANDLER_TX, source), **params
        )
        completed: Collection[int] = ()
        if done:
            # One more row, the last, lists the jobs that were completed.
            completed = json.decode(f"[{rows[-1][1] or ''}]")
            rows = rows[:-1]
        claims = [Claim(*row) for row in rows]
        claims.sort(key=lambda claim: (-claim.priority, claim.run_at, claim.id))
        return completed, claims

    def count_jobs(self) -> Op[list[StateCount]]:
        """The one read that visits every job, and so the one that gains from more than one core."""
        if self.own:
            yield from self.begin()
            yield Statement("SET LOCAL max_parallel_workers_per_gather TO DEFAULT")
        return (yield from super().count_jobs())

    def peek(self, request: ClaimRequest) -> Op[list[OrderKey]]:
        source = _claimable(request.lanes is not None, request.queues is not None, "-priority, run_at, id", "")
        return [tuple(row) for row in (yield from self.query(source, **_claimable_params(request)))]

    def promote_due(self, limit: int, ids: Sequence[int] = ()) -> Op[tuple[int, list[Head]]]:
        [(count, heads)] = yield from self.query(
            f"""WITH due AS (
                    UPDATE {{jobs}} SET state = 'pending' WHERE id = ANY(ARRAY(SELECT id FROM {due_jobs(ids)}))
                    RETURNING {HEAD}
                ) SELECT COUNT(*), (json_agg(json_build_array({HEAD})) FILTER (WHERE part <> ''))::text FROM due""",
            limit=limit,
            ids=ids,
        )
        return count, json.decode(heads or "[]", type=list[Head])

    def report_to_dependants(self, where: str, met: bool, **params: Any) -> Op[None]:
        if not met:
            return (yield from super().report_to_dependants(where, met, **params))
        yield from self.query(f"WITH {_close_edges(where)} {_ADD_RESULTS}", **params)

    def group_heads(
        self,
        select: Sequence[str],
        source: str,
        group: Sequence[str],
        order: str,
        *,
        within: tuple[str, Sequence[str]] | None = None,
        after: str = "",
        limit: int = 2**31 - 1,
        **params: Any,
    ) -> Op[Rows]:
        def next_head(past: str) -> str:
            fixed = f" AND {within[0]} = last.{within[0]}" if within else ""
            return f"""LATERAL (SELECT {", ".join(select)} FROM {source}{fixed} AND {past}
                       ORDER BY {", ".join(group)}, {order} LIMIT 1) AS head"""

        seeds = f"unnest(:within::text[]) AS last({within[0]}), " if within else ""
        onward = f"({', '.join(group)}) > ({', '.join(f'last.{column}' for column in group)})"
        return (
            yield from self.query(
                f"""WITH RECURSIVE walk AS (
                        SELECT head.* FROM {seeds}{next_head(f"{group[0]} > :after")}
                        UNION ALL SELECT head.* FROM walk AS last, {next_head(onward)}
                    ) SELECT * FROM walk LIMIT :limit""",
                within=within and list(within[1]),
                after=after,
                limit=limit,
                **params,
            )
        )


@lru_cache
def _claimable(by_lane: bool, by_queue: bool, columns: str, locking: str) -> str:
    """A SELECT of the jobs that a claim may take, in order."""
    # The index is read in spans, one for each priority that `after` names. Each starts past the dead entries of earlier
    # claims, which an old snapshot can keep in the index for as long as it lives.
    inner = "SELECT ctid, priority, run_at, id, {args_size} AS size, task AS its_task, key_hash FROM"
    tail = f"""AND (-priority, run_at, id) > (u.urgency, u.due, u.past) AND -priority < u.short_of AND {UNPAUSED}
        ORDER BY {{order}} LIMIT :limit {locking}"""
    if by_lane:
        return f"""SELECT {columns} FROM {unnest([*_LANE, *_SPAN])}, LATERAL (
            {inner} {{lanes}} AND task = u.task AND queue = u.queue AND part = u.part {tail}
        ) AS claimable ORDER BY {{order}} LIMIT :limit"""
    # The spans are in order, so they are read in turn until the limit is met. `|| ''` keeps the planner off `lanes`.
    queues = "AND queue || '' = ANY(:queues::text[])" if by_queue else ""
    return f"""SELECT {columns} FROM {unnest(_SPAN)}, LATERAL (
        {inner} {{ready}} AND task || '' = ANY(:tasks::text[]) {queues} {tail}
    ) AS claimable LIMIT :limit"""


@lru_cache
def _to_claim(by_lane: bool, by_queue: bool, ahead: bool) -> str:
    """A SELECT that locks the jobs for a claim, and gives the `ctid` of those that it is to take."""
    # A value's size is in its header, so the arguments of the jobs that do not fit are never read.
    takes = "SUM(size) OVER so_far - size < :max_bytes"
    if ahead:
        takes += " AND bool_and(key_hash IS NULL AND its_task = ANY(:ahead::text[])) OVER so_far"
    return f"""SELECT ctid FROM (
        SELECT ctid, {takes} AS taken FROM ({_claimable(by_lane, by_queue, "claimable.*", "{skip}")}) AS locked
        WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
    ) AS judged WHERE taken"""


def _claimable_params(request: ClaimRequest) -> dict[str, Any]:
    starts = [(_FIRST, 0, 0), *request.after]
    rows: list[tuple[Any, ...]] = [(*start, end[0]) for start, end in pairwise([*starts, (-_FIRST, 0, 0)])]
    if request.lanes is not None:
        rows = [(task, queue, "", *span) for task, queue in request.lanes for span in rows]
    names = _SPAN if request.lanes is None else (*_LANE, *_SPAN)
    return {**request._asdict(), **by_columns(names, rows)}


@lru_cache
def _complete_and_claim(completes: bool, watched: bool, in_handler_tx: bool, source: str | None) -> str:
    parts, results = [], []
    if source:
        parts.append(
            f"""claimed AS (UPDATE {{jobs}} SET {START}, started_at = :now
                WHERE ctid = ANY(ARRAY({source})) RETURNING {", ".join(CLAIM_COLUMNS)})"""
        )
        results.append("SELECT * FROM claimed")
    if completes:
        parts.append(
            f"""completed AS (UPDATE {{jobs}} AS job SET {COMPLETE}, output = u.result
                FROM {unnest(_DONE)}
                WHERE job.id = u.id AND job.token = u.token AND job.state = 'running' AND job.watched = u.watched
                RETURNING job.id)"""
        )
        if watched:
            parts.append(_close_edges("blocker = ANY(ARRAY(SELECT id FROM completed)) AND closed = 0"))
            parts.append(f"results AS ({_ADD_RESULTS})")
        rest = [COMMIT_WITHIN if in_handler_tx else "NULL", *["NULL"] * (len(CLAIM_COLUMNS) - 3)]
        results.append(f"SELECT NULL, string_agg(id::text, ','), {', '.join(rest)} FROM completed")
    return f"WITH {', '.join(parts)} {' UNION ALL '.join(results)}"
