"""The application's own work in the `steps` suite: one row, through each library. Every contestant writes the same."""

import functools
from urllib.parse import urlsplit

from .protocol import settings

INSERT = "insert into effects values ($1)"
INSERT_MANY = "insert into effects select unnest($1::int[])"


@functools.cache
def django_model(*apps):
    import django
    from django.conf import settings as project
    from django.db import models

    url = urlsplit(settings.url)
    database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
    database |= {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": None}
    project.configure(DATABASES={"default": database}, INSTALLED_APPS=apps)
    django.setup()

    class Effect(models.Model):
        number = models.IntegerField(primary_key=True)

        class Meta:
            app_label, db_table = "bench", "effects"

    return Effect


@functools.cache
def sqlalchemy_model():
    from sqlalchemy import Column, Integer
    from sqlalchemy.orm import declarative_base

    class Effect(declarative_base()):
        __tablename__ = "effects"
        number = Column(Integer, primary_key=True, autoincrement=False)

    return Effect


def sqlalchemy_url():
    return settings.url.replace("postgresql:", "postgresql+psycopg:")


def sqlalchemy_sessions():
    from sqlalchemy import create_engine
    from sqlalchemy.orm import sessionmaker

    return sessionmaker(create_engine(sqlalchemy_url(), pool_size=settings.concurrency))


def blocking_writer():
    """A function that writes a row through the case's ORM, in a transaction of its own."""
    if settings.task == "django":
        from django.db import transaction

        Effect = django_model()
        return transaction.atomic(lambda number: Effect.objects.create(number=number))
    Effect, Session = sqlalchemy_model(), sqlalchemy_sessions()

    def write(number):
        with Session.begin() as db:
            db.add(Effect(number=number))

    return write


async def async_writer():
    """The same on asyncpg, or a function that does nothing if the case has no write."""
    import asyncpg

    async def leave(_):
        """In place of the pool's reset, which would be a fourth round trip."""

    if settings.task != "asyncpg":
        return leave
    size = settings.concurrency
    pool = await asyncpg.create_pool(settings.url, min_size=size, max_size=size, reset=leave)

    async def write(number):
        async with pool.acquire() as db, db.transaction():
            await db.execute(INSERT, number)

    return write
