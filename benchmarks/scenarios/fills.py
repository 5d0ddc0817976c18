"""Big stores, filled once and kept to serve every round."""

import hashlib
import json
import math
import time

import towline

from ..contestants import towline_tasks as tasks
from ..harness.workdir import ROOT

BATCH = 10_000
#: In `history`: the argument of the oldest job, which no other has, and how many jobs are added after the copies.
OLDEST, UNCOPIED = 471_100, 6_000
_filled = set()
# Part of every recipe, so that a store is never reused under another schema.
_SCHEMA = [path.read_text() for path in sorted(ROOT.glob("src/towline/_store/migrations/*/*.sql"))]


def kept(trial, recipe, fill):
    """Return the store that `fill(trial, client)` makes, and fill it only if this recipe has none yet."""
    digest = hashlib.sha256(json.dumps([fill.__module__, fill.__name__, recipe, _SCHEMA]).encode()).hexdigest()[:12]
    store = trial.store.sibling(f"fill_{digest}")
    if not ((type(store), digest) in _filled or (trial.reuse_fills and store.exists())):
        began = time.monotonic()
        trial.set_up()
        with towline.Client(trial.store.url) as client:
            fill(trial, client)
        trial.store.keep_as(store)
        _filled.add((type(store), digest))
        print(f"      filled a store in {time.monotonic() - began:.0f} s", flush=True)
    return store


def add(client, count, make):
    """Enqueue `make(0)` to `make(count - 1)`."""
    for start in range(0, count, BATCH):
        client.enqueue_many([make(number) for number in range(start, min(start + BATCH, count))])


def work_off(trial, *registries):
    trial.run("worker", task=registries[0], also=registries[1:], concurrency=1_000, burst=True)


def crowd(trial, client):
    """The jobs to be timed, behind a crowd of one kind. A pending crowd comes after them, so that they run first."""
    kind, size = trial.setting("kind"), trial.setting("crowd")
    match kind:
        case "completed":
            add(client, size, tasks.filler.bind)
            work_off(trial, "filler")
        case "scheduled":
            add(client, size, lambda number: tasks.filler.bind(number).using(delay=30 * 86_400))
        case "blocked":
            gate = client.enqueue(tasks.filler.bind(0), delay=math.inf)
            add(client, size, lambda number: tasks.filler.bind(number).after(gate))
        case "throttled":
            add(client, size, tasks.throttled.bind)
        case "unknown":
            add(client, size, lambda number: towline.call("stranger", {"number": number}))
    add(client, trial.settings.jobs, tasks.maker(trial.settings))
    if kind == "pending":
        add(client, size, tasks.filler.bind)


def history(trial, client):
    """A thousand real jobs, mostly finished, then copied in SQL; a parent with a dead child; a parked function."""
    add(client, 890, tasks.filler.bind)
    add(client, 10, tasks.doomed.bind)
    work_off(trial, "filler", "doomed")
    add(client, 50, lambda number: tasks.filler.bind(number).using(queue=f"queue{number % 5}"))
    add(client, 50, lambda number: tasks.filler.bind(number).using(delay=30 * 86_400))
    copies = (trial.settings.crowd - UNCOPIED) // 1_000 - 1
    columns = ", ".join(f'"{name}"' for name in trial.store.columns("towline_jobs") if name != "id")
    trial.store.query(
        f"with recursive copies (copy) as (select 1 union all select copy + 1 from copies where copy < {copies}) "
        f"insert into towline_jobs ({columns}) select {columns} from copies cross join towline_jobs"
    )
    trial.store.query(f"""update towline_jobs set args = '{{"number":{OLDEST}}}' where id = 1""")
    children = [tasks.filler.bind(number) for number in range(UNCOPIED - 3)]
    client.enqueue(towline.call("parent").after(*children, tasks.doomed.bind(0)))
    work_off(trial, "doomed")
    client.enqueue(towline.call("lengthy"))
    trial.run("worker", module="durable_tasks", task="lengthy", burst=True)
