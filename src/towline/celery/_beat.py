"""Beat's entries as schedules. Each tick is a small job that sends the task, just as beat would have."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final

from celery import schedules
from celery.beat import BeatLazyFunc

from towline._common.checks import NAME_BYTES
from towline._common.errors import Cancel, ConfigError
from towline._common.stored import digest
from towline._tasks.call import Call, call
from towline._tasks.registry import Registry
from towline._worker.context import Context
from towline.celery._access import Store
from towline.celery._run import TaskRun

TASK: Final = "celery.beat"


def add_schedules(app: Any, registry: Registry) -> Iterator[str]:
    """Yields a complaint for each entry that cannot be a schedule."""
    for name, entry in app.conf.beat_schedule.items():
        try:
            when, weekdays = timing(entry["schedule"], app.timezone)
            tick = tick_call(app, entry["task"], entry.get("options") or {}, entry=name, weekdays=weekdays)
            if "cron" in when:
                registry.cron(when["cron"], tick, tz=when["tz"], name=schedule_name(name), overlap=True)
            else:
                registry.every(when["every"], tick, name=schedule_name(name), overlap=True)
        except ConfigError as error:
            yield f"the beat_schedule entry {name!r} will not run: {error}"


def schedule_name(name: str) -> str:
    """An entry that was given no name is called by its whole signature, which may be too long."""
    fits = len(name.encode()) <= NAME_BYTES
    return name if fits else f"{name.encode()[:100].decode(errors='ignore')}-{digest(name.encode(), 4)}"


def timing(given: object, zone: object) -> tuple[dict[str, Any], list[int] | None]:
    """The keywords of `Client.schedule`, and the weekdays that a tick must also fall on, if any."""
    when = schedules.maybe_schedule(given)
    if type(when) is schedules.schedule:
        return {"every": when.run_every.total_seconds()}, None
    if not isinstance(when, schedules.crontab):
        raise ConfigError(f"only intervals and crontabs are supported, not {type(when).__name__}")
    fields = (
        (when.minute, 60),
        (when.hour, 24),
        (when.day_of_month, 31),
        (when.month_of_year, 12),
        (when.day_of_week, 7),
    )
    *rest, weekday = ("*" if len(values) == size else ",".join(map(str, sorted(values))) for values, size in fields)
    # Given both days, cron wants either to match and Celery both.
    both = "*" not in (rest[2], weekday)
    zone = getattr(zone, "key", None) or getattr(zone, "zone", None) or zone
    return {"cron": " ".join([*rest, "*" if both else weekday]), "tz": zone}, sorted(when.day_of_week) if both else None


def tick_call(app: Any, task: str, options: dict[str, Any], /, **arguments: object) -> Call[Any]:
    """It waits in the task's own queue, which some worker must serve, but not behind the tasks there."""
    given = {"queue": options.get("queue") or getattr(app.tasks.get(task), "queue", None)}
    try:
        queue = app.amqp.router.route(given, task, (), {})["queue"].name
    except Exception:  # an application's router may need the arguments
        queue = app.conf.task_default_queue
    arguments = {"task": task, **{name: value for name, value in arguments.items() if value}}
    return call(TASK, arguments, queue=queue, priority=100)


def send(store: Store, ctx: Context) -> str:
    app, entry, tick = store.app, ctx.args, ctx.tick
    if tick and "weekdays" in entry and tick.isoweekday() % 7 not in entry["weekdays"]:
        return "null"
    if "entry" in entry:
        if entry["entry"] not in app.conf.beat_schedule:
            raise Cancel(f"beat_schedule no longer has the entry {entry['entry']!r}")
        entry = app.conf.beat_schedule[entry["entry"]]
    args = [_evaluated(each) for each in entry.get("args") or ()]
    kwargs = {name: _evaluated(value) for name, value in (entry.get("kwargs") or {}).items()}
    task = app.tasks.get(entry["task"])
    apply: Callable[..., Any] = task.apply_async if task else lambda *a, **k: app.send_task(entry["task"], *a, **k)
    with TaskRun(store, ctx).active(holding=True) as run:
        apply(args, kwargs, **(entry.get("options") or {}))
    return run.complete()


def _evaluated(value: object) -> object:
    return value() if isinstance(value, BeatLazyFunc) else value
