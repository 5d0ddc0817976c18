"""Every case: which scenario measures which contestant on which store, at what size."""

from dataclasses import dataclass, replace

MILLION = 1_000_000
QUICK_DIVISORS = {
    **dict.fromkeys(("samples", "seconds"), 5),
    **dict.fromkeys(("jobs", "chunk", "partitions", "workers", "tenants", "queues"), 10),
    "minutes": 50,
    **dict.fromkeys(("crowd", "schedules"), 100),
}


@dataclass(frozen=True)
class Case:
    suite: str
    group: str
    label: str
    scenario: str
    store: str | None
    contestant: str
    settings: dict

    @property
    def name(self):
        return f"{self.group}/{self.label}"

    def shrunk(self):
        smaller = {}
        for key, divisor in QUICK_DIVISORS.items():
            if (value := self.settings.get(key, 0)) > (10 if key == "schedules" else 1):
                smaller[key] = value // divisor if value % divisor == 0 else value / divisor
        return replace(self, settings=self.settings | smaller)


CASES = []
TITLES = {}
PAIRS = []  # (a case of Towline's, the same case on the released version)


def group(suite, name, title, scenario, store, members, *, released=False, **shared):
    """Add cases that are compared with each other. A member's label is `contestant` or `contestant+variant`.

    With `released`, each of Towline's is followed by the same case on the released version.
    """
    TITLES[name] = title
    for label, settings in members.items():
        contestant = f"bare.{store.partition('-')[0]}" if label.startswith("bare") else label.partition("+")[0]
        CASES.append(Case(suite, name, label, scenario, settings.get("store", store), contestant, shared | settings))
        if released and contestant == "towline" and "prefetch" not in settings:
            CASES.append(replace(CASES[-1], label=label.replace("towline", "released"), contestant="released"))
            PAIRS.append(tuple(CASES[-2:]))


def jobs(count, **settings):
    return {"jobs": count, **settings}


def each(*labels):
    return {label: {} for label in labels}


POSTGRES_PEERS = ("pgqueuer", "oban", "procrastinate", "graphile", "awa")
SQL_STORES = {"pg": ("postgres", "PostgreSQL"), "sqlite": ("sqlite", "SQLite")}
TENANT_STORES = SQL_STORES | {"redis": ("redis-always", "Redis")}
LINK_JOBS = {10: 3_000, 100: 20_000}  # for each concurrency

LIBRARIES = {"asyncpg": "asyncpg", "django": "the Django ORM", "sqlalchemy": "the SQLAlchemy ORM"}
DISTANCES = (0, 1, 2)  # milliseconds each way


def steps_group(library, distance):
    return f"steps-{library}-{distance}ms" if distance else f"steps-{library}"


# fmt: off
STEP_JOBS = {  # on loopback; over a link, a run has at most 3,000 / distance
    "asyncpg": {"alone": 16_000, "towline": 10_000, "towline+prefetch": 10_000,
                "awa": 3_000, "pgqueuer": 3_000, "oban": 3_000, "procrastinate": 800},
    "django": {"alone": 7_000, "towline": 5_000, "towline+prefetch": 5_000, "procrastinate": 800},
    "sqlalchemy": {"alone": 4_000, "towline": 3_000, "towline+prefetch": 3_000, "procrastinate": 800, "dbos": 300},
}
for distance in DISTANCES:
    for library, title in LIBRARIES.items():
        sizes = STEP_JOBS[library].items()
        members = {label: jobs(min(count, 3_000 // distance) if distance else count) for label, count in sizes}
        members["towline+prefetch"] |= {"prefetch": True}
        if library == "asyncpg":
            members["towline+batch"] = jobs(40_000, task="batch")
        members.get("oban", {})["analyze"] = False  # it is faster before PostgreSQL has statistics for its table
        where = f", {distance} ms each way" if distance else ""
        group("steps", steps_group(library, distance), f"A job that writes one row through {title}{where}",
              "steps.drain", "postgres", members,
              module="step_tasks", task=library, concurrency=10, link_ms=distance)

group("core", "pg-drain-100", "PostgreSQL drain, concurrency 100", "basic.drain", "postgres", {
    "towline": jobs(60_000),
    "towline+def": jobs(30_000, task="blocking"),
    "bare": jobs(60_000),
    "awa": jobs(10_000),
    "pgqueuer": jobs(20_000),
    "pgqueuer+uncapped": jobs(20_000, uncapped=True),
    "oban": jobs(5_000, analyze=False),  # Oban is faster before PostgreSQL has statistics for its table
    "procrastinate": jobs(1_000),
}, released=True, concurrency=100)
group("core", "pg-drain-10", "PostgreSQL drain, concurrency 10", "basic.drain", "postgres", {
    "towline": jobs(20_000),
    "towline+prefetch": jobs(30_000, prefetch=True),
    "bare": jobs(20_000),
    "awa": jobs(4_000),
    "pgqueuer": jobs(4_000),
    "oban": jobs(4_000, analyze=False),
    "procrastinate": jobs(1_000),
}, released=True, concurrency=10)
group("core", "pg-drain-1000", "PostgreSQL drain, up to 1,000 jobs in flight", "basic.drain", "postgres", {
    "towline": jobs(60_000),
    "bare": jobs(60_000),
    "graphile+batch500": jobs(60_000, concurrency=24, batch=500),
    "graphile+batch1000": jobs(60_000, concurrency=24, batch=1_000),
    "pgqueuer": jobs(15_000),
}, released=True, concurrency=1_000)
group("core", "pg-enqueue", "PostgreSQL enqueue, one at a time", "basic.enqueue", "postgres",
      each("towline", "bare", *POSTGRES_PEERS), released=True, mode="single", seconds=2)
group("core", "pg-enqueue-tx", "PostgreSQL enqueue in callers' transactions, 16 connections", "basic.enqueue",
      "postgres", each("towline", "bare", "pgqueuer"), released=True, mode="transactions", connections=16, seconds=2)
group("core", "pg-bulk", "PostgreSQL bulk enqueue, 1,000 jobs a call", "basic.enqueue", "postgres", {
    "towline": jobs(100_000),
    "bare": jobs(100_000),
    "awa": jobs(50_000),
    "pgqueuer": jobs(50_000),
    "oban": jobs(5_000),
    "procrastinate": jobs(15_000),
    "graphile": jobs(40_000),
}, released=True, mode="bulk")
group("core", "pg-latency", "PostgreSQL, enqueue to start on an idle worker", "basic.latency", "postgres",
      each("towline", "bare", *POSTGRES_PEERS), released=True, concurrency=10, samples=150)
group("core", "sqlite-drain", "SQLite drain, concurrency 100, synchronous=FULL", "basic.drain", "sqlite", {
    "towline": jobs(60_000),
    "bare": jobs(80_000),
    "huey": jobs(4_000),
    "huey+1thread": jobs(4_000, concurrency=1),
}, released=True, concurrency=100)
group("core", "sqlite-enqueue", "SQLite enqueue, one at a time", "basic.enqueue", "sqlite",
      {"towline": {}, "towline+sync": {"sync": True}, "bare": {}, "huey": {}}, released=True, mode="single", seconds=2)
group("core", "sqlite-bulk", "SQLite bulk enqueue, 1,000 jobs a call", "basic.enqueue", "sqlite",
      {"towline": jobs(100_000), "bare": jobs(200_000), "huey": jobs(4_000)}, released=True, mode="bulk")
group("core", "sqlite-latency", "SQLite, enqueue to start across processes", "basic.latency", "sqlite",
      {"towline": {"concurrency": 10}, "huey": {"concurrency": 1}}, released=True, samples=150)

group("transactions", "pg-steps", "Steps that write a row in their own transaction, 10 connections", "basic.drain",
      "postgres", {
    "towline": jobs(5_000),
    "bare": jobs(5_000),
    "bare+prefetch": jobs(5_000, prefetch=100),
    "dbos": jobs(300),
}, released=True, task="write", concurrency=10)
group("transactions", "pg-fan-in", "Fan-in on PostgreSQL", "basic.drain", "postgres", {
    "towline+plain": jobs(30_000),
    "towline+10k": jobs(10_000, chunk=10_000, task="child"),
    "towline+100k": jobs(100_000, chunk=100_000, task="child"),
}, concurrency=100)

for key, (store, title) in SQL_STORES.items():
    group("flow", f"{key}-fair", f"A second tenant behind 100,000 jobs, {title}", "flow.fairness", store,
          each("towline"), task="fair", jobs=100_000, concurrency=10, samples=20, duration=0.02)
    group("flow", f"{key}-limits", f"The cost of limits, {title}", "scale.crowded", store, {
        "towline+unlimited": {},
        "towline+partitions": {"task": "limited", "partitions": 10_000},
        "towline+beside-limits": {"kind": "throttled", "crowd": 10_000, "also": ["throttled", "limited", "fair"]},
    }, jobs=30_000, concurrency=100)

for key, (store, title) in TENANT_STORES.items():
    group("tenants", f"{key}-newcomer", f"A newcomer among 100,000 throttled tenants, {title}", "tenants.newcomer",
          store, {
        "towline+idle": {"task": "plain"},
        "towline+throttled": {"task": "rationed", "crowd": 100_000},
        "towline+flood": {"task": "rationed", "crowd": 100_000, "flood": True, "once": True},
    }, module="tenant_tasks", concurrency=100, samples=100)
    group("tenants", f"{key}-spread", f"Many tenants, queues or tasks, {title}", "tenants.drain", store, {
        "towline+1-tenant": {"task": "shared"},
        "towline+10k-tenants": {"task": "shared", "tenants": 10_000},
        "towline+1-queue": {"task": "plain"},
        "towline+10k-queues": {"task": "plain", "queues": 10_000},
        "towline+1-limited-task": {"task": "limited"},
        "towline+200-limited-tasks": {"task": "many"},
    }, module="tenant_tasks", jobs=20_000, concurrency=100, deadline=20)
for concurrency, count in LINK_JOBS.items():
    group("tenants", f"pg-link-{concurrency}", f"PostgreSQL at 2 ms each way, concurrency {concurrency}",
          "tenants.drain", "postgres", {
        "towline+plain": {"task": "plain"},
        "towline+beside-throttled": {"task": "plain", "crowd": 20_000, "also": ["trickle"]},
        "towline+limited": jobs(count // 2, task="limited"),
        "towline+fair": jobs(count // 2, task="fair", tenants=1_000),
        "towline+limited-fair": jobs(count // 2, task="shared", tenants=1_000),
    }, module="tenant_tasks", jobs=count, concurrency=concurrency, link_ms=2, deadline=20)
for key, (store, title) in SQL_STORES.items():
    group("tenants", f"{key}-schedules-idle", f"An idle worker's schedules, {title}", "schedules.idle", store, {
        "towline+10": {"schedules": 10},
        "towline+100k": {"schedules": 100_000},
    }, module="tenant_tasks", task="plain", concurrency=100, seconds=30, once=True)
    group("tenants", f"{key}-schedules-tick", f"100,000 schedules due at once, and plain jobs' waits, {title}",
          "schedules.tick", store, each("towline"),
          module="tenant_tasks", task="plain", concurrency=100, schedules=100_000, once=True)

for key, (store, title) in SQL_STORES.items():
    group("scale", f"{key}-crowd", f"Drain beside a million other jobs, {title}", "scale.crowded", store, {
        "towline+alone": {},
        "towline+completed": {"kind": "completed", "crowd": MILLION},
        "towline+scheduled": {"kind": "scheduled", "crowd": MILLION, "also": ["filler"]},
        "towline+blocked": {"kind": "blocked", "crowd": MILLION, "also": ["filler"]},
        "towline+throttled": {"kind": "throttled", "crowd": MILLION, "also": ["throttled"]},
        "towline+unknown": {"kind": "unknown", "crowd": MILLION},
        "towline+pending": {"kind": "pending", "crowd": MILLION, "also": ["filler"]},
        "towline+200-tasks": {"task": "varied"},
        **({"towline+snapshot": jobs(200_000, snapshot=True)} if key == "pg" else {}),
    }, jobs=40_000, concurrency=100)
    group("scale", f"{key}-sleepers", f"10,000 sleeping async jobs, {title}", "scale.sleepers", store,
          each("towline"), task="sleeper", jobs=10_000, seconds=2)
    group("scale", f"{key}-enqueue-many", f"One enqueue_many call, {title}", "basic.enqueue", store, {
        "towline+100k": jobs(100_000, chunk=100_000),
        "towline+1m": jobs(MILLION, chunk=MILLION),
    }, mode="bulk")
    group("scale", f"{key}-idle", f"50 idle workers, {title}", "idle.fleet", store,
          each("towline"), workers=50, seconds=10)
    group("scale", f"{key}-stats", f"stats() over five million jobs, {title}", "reads.stats", store,
          each("towline"), crowd=5 * MILLION)
group("scale", "import", "import towline", "basic.import_time", None, each("towline"))

for key, (store, title) in SQL_STORES.items():
    group("soak", f"{key}-soak", f"Ten minutes at full speed, {title}", "soak.soak", store,
          each("towline"), task="fleeting", concurrency=100, minutes=10, once=True)

for sync in ("always", "everysec"):
    group("stores", f"redis-{sync}", f"Redis drain, concurrency 100, appendfsync {sync}", "basic.drain",
          f"redis-{sync}", {
        "towline": jobs(40_000),
        "bare": jobs(50_000),
        "taskiq": jobs(6_000),
        "dramatiq": jobs(4_000),
        "celery": jobs(1_500),
        "bullmq": jobs(15_000),
    }, released=True, concurrency=100)
group("stores", "mariadb-drain", "MariaDB drain, concurrency 100", "basic.drain", "mariadb",
      {"towline": jobs(30_000), "bare": jobs(30_000), "django_tasks": jobs(500)}, released=True, concurrency=100)

OURS, DBOS = {"adapter": "towline_durable", "module": "durable_tasks"}, {"adapter": "dbos_durable"}
for task, what in (("steps", ""), ("rows", " that each write a row")):
    group("durable", f"pg-function-{task}", f"Functions of ten checkpoints{what}, concurrency 10",
          "durable.functions", "postgres", {"towline": jobs(600, **OURS), "dbos": jobs(80, **DBOS)},
          task=task, checkpoints=10, concurrency=10)
group("durable", "pg-function-length", "Functions of 100 and of 1,000 checkpoints, one at a time",
      "durable.functions", "postgres", {
    "towline+100": OURS | {"checkpoints": 100, "functions": 19},
    "towline+1000": OURS | {"checkpoints": 1_000, "functions": 1},
    "dbos+100": DBOS | {"checkpoints": 100, "functions": 4, "once": True},
    "dbos+1000": DBOS | {"checkpoints": 1_000, "functions": 1, "once": True},
}, task="steps", concurrency=1)
group("durable", "pg-function-latency", "A message to its function, and a chunk to its reader", "durable.latency",
      "postgres", {
    "towline+plain": {},
    "towline+message": OURS | {"task": "message"},
    "dbos+message": DBOS | {"task": "message"},
    "towline+chunk": OURS | {"task": "chunk"},
    "dbos+chunk": DBOS | {"task": "chunk"},
}, samples=100, concurrency=110)  # each of DBOS's waiting workflows takes a slot
group("durable", "pg-parked", "Drain beside a million parked functions", "durable.parked", "postgres",
      {"towline+alone": {"crowd": 0}, "towline+parked": {"crowd": MILLION}},
      module="durable_tasks", also=["filler"], jobs=40_000, concurrency=100)

group("processes", "cpu", "CPU-bound jobs of 20 ms in two processes, PostgreSQL", "processes.crunch", "postgres",
      {"towline": {}, "towline+prefetch": {"prefetch": True}, "pool": {}},
      task="crunch", duration=0.02, jobs=400, concurrency=2, report_every=1)

CELERY_APP = {"celery_app+towline": {}, "celery_app+redis": {"store": "redis-everysec"}}
group("celery", "celery-drain", "One Celery application on Towline with PostgreSQL, and on Redis: drain",
      "celery_app.drain", "postgres", CELERY_APP, jobs=10_000, concurrency=2)
group("celery", "celery-chord", "The same application: a chord of 10,000, from sending it to its result",
      "celery_app.chord", "postgres", CELERY_APP, jobs=10_000, concurrency=2)
group("celery", "celery-latency", "The same application: sending a task to its start", "celery_app.latency",
      "postgres", CELERY_APP, samples=150, concurrency=2)

group("pages", "pages", "Dashboard pages over two million jobs, PostgreSQL", "reads.pages", "postgres",
      each("towline"), crowd=2 * MILLION)
# fmt: on

SUITES = list(dict.fromkeys(case.suite for case in CASES))


def matching_names(case):
    """What the command line may call it."""
    paired = any(case in pair for pair in PAIRS)
    return ["all", case.suite, case.group, case.name, *(["released"] if paired else [])]


PAGES = {
    "overview": "/",
    "overview_by_day": "/?period=day",
    "jobs": "/jobs",
    "jobs_by_state": "/jobs?state=dead",
    "jobs_by_task": "/jobs?task=doomed",
    "jobs_by_absent_task": "/jobs?task=absent",  # so every state's index is asked
    "jobs_search": "/jobs?contains=needle",  # in no job, so the scan goes as far as it may
    "jobs_by_error": "/jobs?search=KeyError",
    "jobs_by_cause": "/jobs?state=dead&task=doomed&error_type=KeyError&cause=*",
    "one_job": "/jobs/{id}",
    "parent": "/jobs/{parent}",
    "function": "/jobs/{function}",
    "failures": "/failures",
    "workers": "/workers",
    "queues": "/queues",
    "schedules": "/schedules",
    "limits": "/limits",
}
