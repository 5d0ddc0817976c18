"""django-tasks-db on MariaDB. Its worker runs one job at a time, whatever the case's concurrency."""

import asyncio
from urllib.parse import urlsplit

import django
import pymysql
from django.conf import settings as django_settings
from django.core.management import call_command
from django.tasks import task

from .protocol import hit, settings

pymysql.install_as_MySQLdb()
url = urlsplit(settings.url)
django_settings.configure(
    INSTALLED_APPS=["django_tasks_db"],
    TASKS={"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.mysql",
            "HOST": url.hostname,
            "PORT": url.port,
            "USER": url.username,
            "NAME": url.path[1:],
            "CONN_MAX_AGE": None,
        }
    },
)
django.setup()


@task
def noop(sent):
    return hit(sent)


async def setup():
    await asyncio.to_thread(call_command, "migrate", verbosity=0)


async def producer():
    async def many(count):
        for _ in range(count):
            await noop.aenqueue(0)

    yield noop.aenqueue, many


def worker():
    call_command("db_worker", "--no-startup-delay", verbosity=0)
