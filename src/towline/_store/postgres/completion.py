"""Completing a step in the same message as its transaction's COMMIT.

PostgreSQL skips the rest of a message once a statement in it has failed. So the COMMIT may follow a check that raises
unless the job was completed under the claim's token. The two procedures are in the second migration.
"""

from __future__ import annotations

from typing import Final

from towline._db.contract import CheckedWrite
from towline._jobs.outcome import Completion
from towline._store.postgres.encoding import escape_json
from towline._store.sql.store import SqlStore

#: A message of several statements takes no parameters, so the output is in its text, which a server may log.
_LARGEST_OUTPUT: Final = 2048


def checked_completion(store: SqlStore, done: Completion) -> CheckedWrite | None:
    output, routines = done.output, store.qualifier + store.prefix
    if len(output) > _LARGEST_OUTPUT:
        return None
    if store.schema and (encoding := store.schema.narrow_encoding):
        output = escape_json({"output": output}, encoding)["output"]
    fake_now = store.clock() if store.clock else "NULL"
    # Hex digits need no quoting, whatever the session's settings and encoding.
    arguments = f"{done.job_id:d}, {done.token:d}, '{output.encode().hex()}', {fake_now}"
    return CheckedWrite(f"CALL {routines}complete({arguments})", f"CALL {routines}check_completed()")
