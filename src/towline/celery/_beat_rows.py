"""Turning django-celery-beat's rows into schedules."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from towline._client.client import Client
from towline._common.errors import ConfigError, TowlineError
from towline.celery import _beat


def import_rows(app: Any, client: Client) -> Iterator[tuple[str, bool, str]]:
    """For each row: its name, whether it needs nothing more, and what was done. It is safe to repeat."""
    from django.apps import apps

    if not apps.is_installed("django_celery_beat"):
        raise ConfigError('there are no rows to import: "django_celery_beat" is not in INSTALLED_APPS')
    for row in apps.get_model("django_celery_beat", "PeriodicTask").objects.order_by("name"):
        try:
            yield row.name, True, _import(app, client, row)
        except (TowlineError, ValueError) as error:
            yield row.name, False, str(error)


def _import(app: Any, client: Client, row: Any) -> str:
    if row.name in app.conf.beat_schedule or row.task == "celery.backend_cleanup":
        return "left out, since the worker does this itself"
    if row.expires and _aware(row.expires) < datetime.now(UTC):
        return "left out, since it has expired"
    options = {
        name: value for name in ("queue", "exchange", "routing_key", "priority") if (value := getattr(row, name))
    }
    options["headers"] = json.loads(row.headers or "{}") | {"periodic_task_name": row.name}
    if expires := row.expire_seconds or (row.expires and _aware(row.expires).isoformat()):
        options["expires"] = expires
    entry = {"args": json.loads(row.args or "[]"), "kwargs": json.loads(row.kwargs or "{}"), "options": options}
    name = _beat.schedule_name(row.name)
    if row.clocked:
        if not row.enabled:
            return "left out, since it has run or is disabled"
        at = _aware(row.clocked.clocked_time)
        key = f"{name} {at.isoformat()}"
        held = max((at - datetime.now(UTC)).total_seconds(), 0) + 30 * 86_400
        client.enqueue(_beat.tick_call(app, row.task, options, **entry), run_at=at, key=key, key_until=held)
        return f"a job at {at.isoformat(timespec='seconds')}"
    if row.one_off or (row.start_time and _aware(row.start_time) > datetime.now(UTC)):
        raise ConfigError("a schedule cannot run just once or start later; send the task with eta= instead")
    when, weekdays = _beat.timing(row.schedule, row.crontab.timezone if row.crontab else "UTC")
    client.schedule(name, _beat.tick_call(app, row.task, options, weekdays=weekdays, **entry), overlap=True, **when)
    (client.resume_schedule if row.enabled else client.pause_schedule)(name)
    timing = when.get("cron") or f"every {when['every']:g} s"
    return timing if row.enabled else f"{timing}, paused"


def _aware(moment: datetime) -> datetime:
    from django.utils import timezone

    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.get_default_timezone())
