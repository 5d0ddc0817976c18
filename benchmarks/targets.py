"""What Towline should reach.

A target reads one metric of a case. With `against`, it is divided by the best of those cases in the same round.
The verdict goes by the median over rounds.
"""

from dataclasses import dataclass

from .cases import LIBRARIES, LINK_JOBS, PAGES, PAIRS, SQL_STORES, TENANT_STORES, TITLES, steps_group


@dataclass(frozen=True)
class Target:
    title: str
    case: str
    metric: str
    against: tuple = ()  # labels in the case's own group
    at_least: float | None = None
    at_most: float | None = None
    against_metric: str | None = None

    @property
    def rivals(self):
        return [f"{self.case.partition('/')[0]}/{label}" for label in self.against]


PYTHON_PEERS = ("pgqueuer", "oban", "procrastinate")
HUEY = ("huey", "huey+1thread")

# fmt: off
#: `scripts/bench headline` runs just the cases that these read.
HEADLINE = [
    *(Target(f"A job that writes through {LIBRARIES[library]}, to no queue", f"{steps_group(library, 0)}/towline",
             "rate", ("alone",), at_least=share)
      for library, share in {"asyncpg": 0.5, "django": 0.55, "sqlalchemy": 0.7}.items()),
    *(Target(f"A job that writes through {title}, 2 ms each way, to no queue", f"{steps_group(library, 2)}/towline",
             "rate", ("alone",), at_least=0.6)
      for library, title in LIBRARIES.items()),
    Target("The same rows in batches, to one asyncpg transaction for each", "steps-asyncpg/towline+batch", "rate",
           ("alone",), at_least=2),
    Target("PostgreSQL drain at 10, to the bare driver", "pg-drain-10/towline", "rate", ("bare",), at_least=0.8),
    Target("PostgreSQL drain at 10 with prefetch, to the bare driver", "pg-drain-10/towline+prefetch", "rate",
           ("bare",), at_least=1.1),
    Target("Single enqueue, to PgQueuer", "pg-enqueue/towline", "rate", ("pgqueuer",), at_least=1.3),
    Target("Enqueue in 16 transactions, to the bare driver", "pg-enqueue-tx/towline", "rate", ("bare",), at_least=0.8),
    Target("Bulk enqueue, to PgQueuer", "pg-bulk/towline", "rate", ("pgqueuer",), at_least=2.2),
    Target("SQLite drain at 100, to the bare driver", "sqlite-drain/towline", "rate", ("bare",), at_least=0.65),
    Target("SQLite: 200 tasks over 20 queues, to one", "sqlite-crowd/towline+200-tasks", "rate", ("towline+alone",),
           at_least=0.8),
    Target("SQLite single enqueue, to Huey", "sqlite-enqueue/towline", "rate", ("huey",), at_least=1),
    Target("The same from a blocking client, to Huey", "sqlite-enqueue/towline+sync", "rate", ("huey",), at_least=1),
    Target("20 ms process jobs with prefetch, share of the cores kept busy", "cpu/towline+prefetch", "busy",
           at_least=0.95),
]

TARGETS = [
    *HEADLINE,
    Target("PostgreSQL drain at 100, to PgQueuer", "pg-drain-100/towline", "rate", ("pgqueuer",), at_least=2.2),
    Target("PostgreSQL drain at 100, to the bare driver", "pg-drain-100/towline", "rate", ("bare",), at_least=0.75),
    Target("PostgreSQL drain at 10, to the best Python peer", "pg-drain-10/towline", "rate", PYTHON_PEERS,
           at_least=3.5),
    Target("PostgreSQL drain at 1,000, to Graphile Worker", "pg-drain-1000/towline", "rate",
           ("graphile+batch500", "graphile+batch1000"), at_least=1),
    Target("def handlers, to async ones", "pg-drain-100/towline+def", "rate", ("towline",), at_least=0.6),
    Target("PostgreSQL latency, to the best peer", "pg-latency/towline", "p50_ms", (*PYTHON_PEERS, "graphile"),
           at_most=0.7),
    Target("SQLite drain, to Huey", "sqlite-drain/towline", "rate", HUEY, at_least=10),
    Target("SQLite latency, to Huey", "sqlite-latency/towline", "p50_ms", ("huey",), at_most=0.2),
    Target("Worker memory on PostgreSQL, MB", "pg-drain-100/towline", "rss_mb", at_most=60),
    Target("Worker memory on SQLite, MB", "sqlite-drain/towline", "rss_mb", at_most=60),

    Target("Transactional steps, to the bare driver", "pg-steps/towline", "rate", ("bare",), at_least=0.7),
    Target("Transactional steps, to the bare driver claiming 100 ahead", "pg-steps/towline", "rate",
           ("bare+prefetch",), at_least=0.7),
    Target("Transactional steps, to DBOS", "pg-steps/towline", "rate", ("dbos",), at_least=3),
    Target("Fan-in of 10,000, to a plain drain", "pg-fan-in/towline+10k", "rate", ("towline+plain",), at_least=0.5),
    Target("Time for 100,000 children, to 10,000", "pg-fan-in/towline+100k", "total_s", ("towline+10k",), at_most=12),

    Target("Functions of ten checkpoints, to DBOS", "pg-function-steps/towline", "rate", ("dbos",), at_least=5),
    Target("The same with a row in each, to DBOS", "pg-function-rows/towline", "rate", ("dbos",), at_least=3),
    Target("Time for 1,000 checkpoints, to 100", "pg-function-length/towline+1000", "function_ms", ("towline+100",),
           at_most=12),
    Target("A message's latency, to a plain job's", "pg-function-latency/towline+message", "p50_ms",
           ("towline+plain",), at_most=3),
    Target("A chunk's latency, to a plain job's", "pg-function-latency/towline+chunk", "p50_ms", ("towline+plain",),
           at_most=30),
    Target("Beside a million parked functions, to alone", "pg-parked/towline+parked", "rate", ("towline+alone",),
           at_least=0.85),
    Target("Worker memory beside them, to alone", "pg-parked/towline+parked", "rss_mb", ("towline+alone",),
           at_most=1.02),

    Target("PostgreSQL: 200 tasks over 20 queues, to one", "pg-crowd/towline+200-tasks", "rate", ("towline+alone",),
           at_least=0.8),
    Target("Held snapshot: last tenth, to the usual rate", "pg-crowd/towline+snapshot", "last_tenth",
           ("towline+alone",), against_metric="rate", at_least=0.7),
    Target("50 idle workers: PostgreSQL's CPU, % of a core", "pg-idle/towline", "store_cpu_pct", at_most=2),
    Target("50 idle workers: statements per enqueue", "pg-idle/towline", "statements_per_job", at_most=25),
    Target("import towline, ms", "import/towline", "ms", at_most=100),

    Target("MariaDB drain, to the bare driver", "mariadb-drain/towline", "rate", ("bare",), at_least=0.7),
    Target("CPU-bound jobs, to a plain process pool", "cpu/towline", "rate", ("pool",), at_least=0.85),
    Target("A Celery application's drain, to Celery on Redis", "celery-drain/celery_app+towline", "rate",
           ("celery_app+redis",), at_least=1),
    Target("Its chord of 10,000, to Celery on Redis", "celery-chord/celery_app+towline", "rate",
           ("celery_app+redis",), at_least=2),
    Target("Its latency, to Celery on Redis", "celery-latency/celery_app+towline", "p50_ms", ("celery_app+redis",),
           at_most=1.5),
    *(Target(f"Page {path}, ms", "pages/towline", f"{page}_ms", at_most=300) for page, path in PAGES.items()),
    Target("The slowest request of a search for the oldest job, ms", "pages/towline", "search_request_ms", at_most=300),
]

for sync in ("always", "everysec"):
    TARGETS += [
        Target(f"Redis ({sync}) drain, to the best Python peer", f"redis-{sync}/towline", "rate",
               ("taskiq", "dramatiq", "celery"), at_least=4),
        Target(f"Redis ({sync}) drain, to BullMQ", f"redis-{sync}/towline", "rate", ("bullmq",), at_least=1.5),
    ]

for key, (_, store) in SQL_STORES.items():
    TARGETS += [
        Target(f"{store}: a second tenant's worst wait, in job durations", f"{key}-fair/towline", "worst_durations",
               at_most=5),
        Target(f"{store}: 10,000 partitions, to no limit", f"{key}-limits/towline+partitions", "rate",
               ("towline+unlimited",), at_least=0.4),
        Target(f"{store}: plain jobs beside limited ones, to alone", f"{key}-limits/towline+beside-limits", "rate",
               ("towline+unlimited",), at_least=0.95),
        *(Target(f"{store}: beside a million {kind} jobs, to alone", f"{key}-crowd/towline+{kind}", "rate",
                 ("towline+alone",), at_least=0.8)
          for kind in ("completed", "scheduled", "blocked", "throttled", "unknown", "pending")),
        Target(f"{store}: 10,000 sleeping jobs, MB", f"{key}-sleepers/towline", "rss_mb", at_most=150),
        Target(f"{store}: 10,000 sleeping jobs, connections", f"{key}-sleepers/towline", "connections", at_most=5),
        Target(f"{store}: time to enqueue a million, to 100,000", f"{key}-enqueue-many/towline+1m", "total_s",
               ("towline+100k",), at_most=12),
        Target(f"{store}: stats() over five million jobs, ms", f"{key}-stats/towline", "ms", at_most=1_000),
        Target(f"{store} soak: throughput, last third to middle", f"{key}-soak/towline", "rate_trend", at_least=0.9),
        Target(f"{store} soak: store size, last third to middle", f"{key}-soak/towline", "size_trend", at_most=1.1),
        Target(f"{store} soak: memory, last third to middle", f"{key}-soak/towline", "rss_trend", at_most=1.1),
    ]

for key, (_, store) in TENANT_STORES.items():
    TARGETS += [
        *(Target(f"{store}: a newcomer's {name} wait among throttled tenants, to idle",
                 f"{key}-newcomer/towline+throttled", metric, ("towline+idle",), at_most=10)
          for name, metric in (("median", "p50_ms"), ("p99", "p99_ms"))),
        Target(f"{store}: 10,000 fair and limited tenants, to one", f"{key}-spread/towline+10k-tenants", "rate",
               ("towline+1-tenant",), at_least=0.7),
        Target(f"{store}: 10,000 queues, to one", f"{key}-spread/towline+10k-queues", "rate",
               ("towline+1-queue",), at_least=0.5),
        Target(f"{store}: 200 limited tasks, to one", f"{key}-spread/towline+200-limited-tasks", "rate",
               ("towline+1-limited-task",), at_least=0.5),
    ]

for key, (_, store) in SQL_STORES.items():
    TARGETS += [
        Target(f"{store}: idle CPU with 100,000 schedules, to ten", f"{key}-schedules-idle/towline+100k", "cpu_pct",
               ("towline+10",), at_most=2),
        Target(f"{store}: 100,000 schedules due at once, seconds", f"{key}-schedules-tick/towline", "total_s",
               at_most=60),
        Target(f"{store}: a plain job's longest wait meanwhile, ms", f"{key}-schedules-tick/towline", "longest_ms",
               at_most=1_000),
    ]

for concurrency in LINK_JOBS:
    link, where = f"pg-link-{concurrency}", f"2 ms each way, concurrency {concurrency}"
    TARGETS += [
        *(Target(f"{where}: {kind.replace('-', ' and ')} jobs, to plain", f"{link}/towline+{kind}", "rate",
                 ("towline+plain",), at_least=0.4)
          for kind in ("limited", "fair", "limited-fair")),
        Target(f"{where}: beside a throttled backlog, to alone", f"{link}/towline+beside-throttled", "rate",
               ("towline+plain",), at_least=0.85),
    ]
# fmt: on

for ours, theirs in PAIRS:
    title = ", ".join([TITLES[ours.group], *ours.label.split("+")[1:], "to the released version"])
    metric, goal = ("p50_ms", {"at_most": 1.05}) if ours.scenario == "basic.latency" else ("rate", {"at_least": 0.95})
    TARGETS.append(Target(title, ours.name, metric, (theirs.label,), **goal))
