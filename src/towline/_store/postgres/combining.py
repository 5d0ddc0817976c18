"""Several reads, an admission or a checkpoint in one statement. On a distant server that is most of what they cost."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Final

from msgspec import json, to_builtins

from towline._db.contract import Mode, Op, Rows, Statement
from towline._jobs.row import CLAIM_COLUMNS, Claim, NewRow
from towline._store.contract import side_by_side
from towline._store.postgres.queries import COMMIT_WITHIN, Queries, by_columns, unnest
from towline._store.sql.claims import START
from towline._store.sql.jobs import insert_one
from towline._store.sql.journals import JOURNAL_COLUMNS, JOURNAL_KEY
from towline._store.sql.lists import ITEM_COLUMNS
from towline._store.values import Admission, ClaimedEntry, Item, JournalWrite

_STARTS: Final = ("task", "queue", "part", "priority", "run_at", "id", "gate", "place", "started_at")
_PUTS: Final = ("kind", "name", "body", "lifetime")
_DROPS: Final = ("name", "stamp")
_ROWS: Final = json.Decoder(list[dict[str, Any]])


def _put_items(condition: str = "true") -> str:
    changes = ", ".join(f"{column} = excluded.{column}" for column in ITEM_COLUMNS[1:])
    return f"""INSERT INTO {{items}} ({", ".join(ITEM_COLUMNS)}) SELECT * FROM {_table("put", ITEM_COLUMNS)}
        WHERE {condition} ON CONFLICT (name) DO UPDATE SET {changes}"""


def _table(name: str, columns: Sequence[str]) -> str:
    """`unnest`, for a statement that has several."""
    return unnest(columns).replace(":each_", f":{name}_each_")


def _params(name: str, columns: Sequence[str], rows: Rows) -> dict[str, Any]:
    return {f"{name}_{key}": values for key, values in by_columns(columns, rows).items()}


#: A statement's own time is from before it waited for locks.
_THIS_MOMENT: Final = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"

# The function takes the locks and then looks at the gates afresh, which this statement's own snapshot could not.
# `|| ''` keeps the planner on the primary key.
_ADMIT: Final = f"""WITH checked AS MATERIALIZED (
        SELECT {{qualifier}}{{prefix}}lock_gates(:locks::text[], :each_gate::text::text[], :each_most::text::bigint[],
            :seen_each_kind::text::text[], :seen_each_name::text::text[], :seen_each_body::text[]) AS ok
    ), locked AS MATERIALIZED (
        SELECT u.id, u.gate AS new_gate, u.place AS new_place, u.started_at AS counted_at
        FROM {_table("start", _STARTS)}, LATERAL (
            SELECT FROM {{jobs}} WHERE id = u.id AND state || '' = 'pending' AND task = u.task AND queue = u.queue
            AND part = u.part AND priority = u.priority AND run_at = u.run_at {{skip}}
        ) AS job WHERE (SELECT ok FROM checked)
    ), verdict AS MATERIALIZED (
        SELECT ok AND (SELECT COUNT(DISTINCT id) FROM locked) = :count::bigint AS ok FROM checked
    ), started AS (
        UPDATE {{jobs}} AS job SET {START}, gate = new_gate, place = new_place,
            started_at = COALESCE(counted_at, :fake_now::bigint, {_THIS_MOMENT}) FROM locked
        WHERE job.id = locked.id AND (SELECT ok FROM verdict) RETURNING {", ".join(f"job.{c}" for c in CLAIM_COLUMNS)}
    ), recorded AS (
        INSERT INTO {{records}} (kind, name, body, put_at, expires_at)
        SELECT kind, name, body, :at::bigint, :at::bigint + lifetime FROM {_table("record", _PUTS)}
        WHERE (SELECT ok FROM verdict) ON CONFLICT (kind, name)
        DO UPDATE SET body = excluded.body, put_at = excluded.put_at, expires_at = excluded.expires_at
    ), dropped AS (
        DELETE FROM {{items}} AS item USING {_table("drop", _DROPS)}
        WHERE item.name = u.name AND item.stamp = u.stamp AND (SELECT ok FROM verdict)
    ), listed AS ({_put_items("(SELECT ok FROM verdict)")})
    SELECT started.*, ok FROM verdict LEFT JOIN started ON true"""


@lru_cache
def _write_journal(updates: bool, one_entry: bool, trims: bool, in_handler_tx: bool) -> str:
    """`held` locks the job if the claim still has it, and every write depends on that row."""
    ours = "id = :id AND token = :token AND state = 'running'"
    held = f"SELECT id FROM {{jobs}} WHERE {ours} {{lock}}"
    if updates:
        held = f"""UPDATE {{jobs}} SET failures = 0, crashes = 0, extra = :extra
            WHERE {ours} AND extra IS NOT DISTINCT FROM :seen::text RETURNING id"""
    entries = f"u.* FROM held, {unnest(JOURNAL_COLUMNS)}"
    if one_entry:  # arrays cost both sides more than the insert does
        entries = "id, :kind::text, :name::text, :seq::bigint, :step::bigint, :body::text FROM held"
    trim = """, trimmed AS (DELETE FROM {journal}
        WHERE job = (SELECT id FROM held) AND kind = :trim_kind AND name = :trim_name AND seq < :before)"""
    return f"""WITH held AS MATERIALIZED ({held}), put AS (
            INSERT INTO {{journal}} ({", ".join(JOURNAL_COLUMNS)}) SELECT {entries}
            ON CONFLICT ({", ".join(JOURNAL_KEY)}) DO UPDATE SET step = excluded.step, body = excluded.body
        ){trim if trims else ""} SELECT id, {COMMIT_WITHIN if in_handler_tx else "NULL"} AS setting FROM held"""


_WRITES: Final = (*JOURNAL_COLUMNS, "token", "extra", "seen")
_WRITE_JOURNALS: Final = f"""WITH held AS MATERIALIZED (
        SELECT u.* FROM {unnest(_WRITES)}, LATERAL (
            SELECT FROM {{jobs}} WHERE id = u.job AND token = u.token AND state || '' = 'running'
            AND (u.extra IS NULL OR extra IS NOT DISTINCT FROM u.seen) {{skip}}
        ) AS ours
    ), noted AS (
        UPDATE {{jobs}} SET failures = 0, crashes = 0, extra = held.extra FROM held
        WHERE id = held.job AND held.extra IS NOT NULL
    ), put AS (
        INSERT INTO {{journal}} ({", ".join(JOURNAL_COLUMNS)}) SELECT {", ".join(JOURNAL_COLUMNS)} FROM held
        ON CONFLICT ({", ".join(JOURNAL_KEY)}) DO UPDATE SET step = excluded.step, body = excluded.body
    ) SELECT job, token, kind, name, seq FROM held"""


class PostgresTransaction(Queries):
    combines = True

    def together(self, *reads: Op[Any]) -> Op[list[Any]]:
        """Each read's next statement becomes a column of one query."""
        if self.mode is Mode.BEHIND_POOLER:
            yield from self.begin()
        return (yield from side_by_side(reads, _as_one_query))

    def admit(self, admission: Admission) -> Op[list[Claim] | None]:
        rows = yield from self.query(
            _ADMIT,
            locks=list(admission.locks),
            count=len(admission.starts),
            at=admission.now,
            fake_now=self.store.clock() if self.store.clock else None,
            **admission.claimant._asdict(),
            **by_columns(("gate", "most"), list(admission.slots.items())),
            **_params("seen", _PUTS[:3], admission.unchanged),
            **_params("start", _STARTS, [(*start.job[:6], *start[1:]) for start in admission.starts]),
            **_params("record", _PUTS, admission.puts),
            **_params("drop", _DROPS, [(item.name, item.stamp) for item in admission.drop_items]),
            **_params("put", ITEM_COLUMNS, sorted(admission.put_items)),
        )
        if not rows[0][-1]:
            return None
        claims = {row[0]: Claim(*row[:-1]) for row in rows if row[0] is not None}
        return [claims[start.job.id] for start in admission.starts]

    def write_journal(self, claim: Claim, change: JournalWrite, extra: str | None) -> Op[bool]:
        put, trim = change
        params: dict[str, Any] = {"id": claim.id, "token": claim.token, "extra": extra, "seen": claim.extra}
        params |= dict(zip(JOURNAL_COLUMNS, put[0], strict=True)) if len(put) == 1 else by_columns(JOURNAL_COLUMNS, put)
        if trim:
            params |= zip(("trim_kind", "trim_name", "before"), trim, strict=True)
        template = _write_journal(extra is not None, len(put) == 1, bool(trim), self.mode is Mode.HANDLER_TX)
        return bool((yield from self.query(template, **params)))

    def write_journals(self, writes: Sequence[ClaimedEntry]) -> Op[list[bool]]:
        rows = [(*entry, claim.token, extra, extra and claim.extra) for claim, entry, extra in writes]
        written = set(map(tuple, (yield from self.query(_WRITE_JOURNALS, **by_columns(_WRITES, rows)))))
        return [(claim.id, claim.token, *entry[1:4]) in written for claim, entry, _ in writes]

    def write_together(self, *writes: Op[None]) -> Op[None]:
        """Each write's next statement becomes part of one WITH clause, until none of them has another."""
        yield from self.begin()
        while statements := [statement for each in writes if (statement := next(each, None))]:
            parts = ", ".join(f"write_{index} AS ({each.sql})" for index, each in enumerate(statements))
            yield Statement(f"WITH {parts} SELECT 1", [param for each in statements for param in each.params])

    def insert_with_items(self, rows: Sequence[NewRow], items: Sequence[Item]) -> Op[list[int | None]]:
        if len(rows) != 1:
            return (yield from super().insert_with_items(rows, items))
        values = to_builtins(rows[0])
        template = f"WITH listed AS ({_put_items()}) {insert_one(*values)}"
        added = yield from self.query(template, **values, **_params("put", ITEM_COLUMNS, items))
        return [added[0][0] if added else None]


class _Combined(Statement):
    """A SELECT of one row, in which each column is the rows of another statement, as JSON."""

    @classmethod
    def of(cls, statements: list[Statement]) -> _Combined:
        sql = _select(tuple((each.sql, isinstance(each, cls)) for each in statements))
        return cls(sql, [param for each in statements for param in each.params])

    @classmethod
    def split(cls, statements: list[Statement], rows: Rows) -> list[Rows]:
        columns, replies = iter(rows[0]), list[Rows]()
        for each in statements:
            if isinstance(each, cls):
                replies.append([[next(columns) for _ in range(each.sql.count(_COLUMN))]])
            else:
                replies.append([list(row.values()) for row in _ROWS.decode(next(columns) or "[]")])
        return replies


_COLUMN: Final = "(SELECT json_agg(reply)::text FROM ("


@lru_cache
def _select(statements: tuple[tuple[str, bool], ...]) -> str:
    """Each comes with whether it is itself combined, and so has its columns ready."""
    return "SELECT " + ", ".join(
        sql.removeprefix("SELECT ") if combined else f"{_COLUMN}{sql}) AS reply)" for sql, combined in statements
    )


def _as_one_query(statements: list[Statement]) -> Op[Sequence[Rows]]:
    return _Combined.split(statements, (yield _Combined.of(statements)))
