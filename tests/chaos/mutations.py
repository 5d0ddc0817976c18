"""Faults planted in a worker's own copy of Towline, to show that the harness notices them.

Each replaces the completion in a handler's transaction, which is the same code on every store. Each leaves the file
`mutated` when it has made a difference to what was stored.
"""

from functools import partial

from msgspec.structs import replace

from tests.chaos import journal
from towline._ops import settle


def no_token_check(commit_step, changes, claim, outcome):
    """Whatever token the job has now is taken for ours."""
    [row] = yield from changes.db.read([claim.id])
    result = yield from commit_step(changes, replace(claim, token=row.token or claim.token), outcome)
    if row.token != claim.token:
        (journal.directory() / "mutated").touch()
    return result


def no_blocker_flag(commit_step, changes, claim, outcome):
    """A job that had no dependants when it was claimed is completed as if it still had none."""
    if claim.watched or outcome.step:
        return (yield from commit_step(changes, claim, outcome))
    row = yield from settle.hold(changes, claim)
    if row.watched:
        (journal.directory() / "mutated").touch()
    row.watched = 0
    changes.end_attempt(row, outcome)
    return False


MUTATIONS = {each.__name__: each for each in (no_token_check, no_blocker_flag)}


def apply(name):
    settle.commit_step = partial(MUTATIONS[name], settle.commit_step)
    settle.checked_completion = lambda *_: None  # or PostgreSQL would do most completions without `commit_step`
