"""Whether the live workers can run what is waiting."""

from __future__ import annotations

from collections import Counter

from towline._cli.doctor.findings import Finding, ok, problem, warning
from towline._common.text import plural
from towline._db.contract import Op
from towline._jobs.states import PENDING
from towline._ops import fleet
from towline._store.contract import PAUSED, StoreTransaction


def coverage(db: StoreTransaction) -> Op[list[Finding]]:
    live = yield from fleet.workers(db)
    pending = [tally for tally in (yield from db.count_jobs()) if tally.state == PENDING and tally.jobs]
    found = [
        warning("queues", f"The queue {queue} is paused.", "When it should run again, use `towline resume`.")
        for queue in sorted((yield from db.records(PAUSED)))
    ]
    if not live:
        message = f"No worker is running, with {plural(sum(tally.jobs for tally in pending), 'job')} pending."
        return [warning("workers", message, "Start one with `towline worker MODULE`."), *found]
    unknown: Counter[str] = Counter()
    for tally in pending:
        knowing = [worker for worker in live if tally.task in worker.tasks]
        if not knowing:
            unknown[tally.task] += tally.jobs
        elif not any(worker.queues is None or tally.queue in worker.queues for worker in knowing):
            message = f"No live worker that knows {tally.task} serves the queue {tally.queue}: {tally.jobs:,} pending."
            found.append(problem("tasks", message, "Add that queue to a worker's --queue."))
    for task, jobs in unknown.most_common():
        fix = "Start a worker that has it, keep its old name with aliases=[...], or cancel its jobs."
        found.append(problem("tasks", f"No live worker knows the task {task}: {jobs:,} pending.", fix))
    if not any(each.check == "tasks" for each in found):
        found.append(ok("tasks", "Every pending job has a worker that can run it."))
    busy, slots = sum(worker.running for worker in live), sum(worker.concurrency for worker in live)
    return [ok("workers", f"{len(live):,} live, with {busy:,} of {plural(slots, 'slot')} busy."), *found]
