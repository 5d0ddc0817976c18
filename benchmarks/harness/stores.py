"""The runner's own view of each store: empty it, copy it and look inside."""

import os
import shutil
import sqlite3
from contextlib import closing

import psycopg
import pymysql
import redis

from . import procfs, servers
from .servers import HOST
from .workdir import folder


class Store:
    """One database. Its connection opens on first use."""

    _connection = None

    def __init__(self, port=None, name="bench"):
        self.port, self.name = port, name

    @property
    def connection(self):
        if self._connection is None:
            self._connection = self.connect()
        return self._connection

    def close(self):
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def query(self, sql):
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def value(self, sql):
        return self.query(sql)[0][0]

    def sibling(self, name):
        return type(self)(self.port, name)

    def settle(self):
        """Do the housekeeping that a live server would have done after a backlog arrived."""

    def spent(self):
        """The server's running totals, by the name of the metric that each gives."""
        return {}


class Postgres(Store):
    server = staticmethod(servers.postgres)

    @property
    def url(self):
        return f"postgresql://postgres@{HOST}:{self.port}/{self.name}"

    def connect(self):
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def version(self):
        return "PostgreSQL " + self._administer("show server_version")[0][0].split()[0]

    def _administer(self, sql):
        with closing(self.sibling("postgres")) as admin:
            return admin.query(sql)

    def exists(self):
        return (self.name,) in self._administer("select datname from pg_database")

    def reset(self, template=None):
        self.close()
        self._administer(f"drop database if exists {self.name} with (force)")
        source = f" template {template.name} strategy file_copy" if template else ""
        self._administer(f"create database {self.name}{source}")

    def keep_as(self, other):
        self.query("vacuum analyze")
        self.close()
        self._administer(f"drop database if exists {other.name} with (force)")
        self._administer(f"alter database {self.name} rename to {other.name}")

    def settle(self):
        self.query("analyze")

    def spent(self):
        postmaster = int((folder("postgres") / "postmaster.pid").read_text().split()[0])
        cpu = procfs.family_cpu_seconds(postmaster)
        return {"store_cpu_us": cpu * 1e6, "wal_bytes": int(self.value("select pg_current_wal_insert_lsn() - '0/0'"))}

    def columns(self, table):
        sql = f"select column_name from information_schema.columns where table_name = '{table}'"
        return [name for (name,) in self.query(sql + " and is_generated = 'NEVER'")]

    def size_mb(self):
        return self.value("select pg_database_size(current_database())") / 2**20

    def connections(self, pid):
        others = "datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()"
        return self.value(f"select count(*) from pg_stat_activity where {others}")


class SQLite(Store):
    server = None

    @property
    def path(self):
        return folder(f"sqlite/{self.name}") / "jobs.db"

    @property
    def url(self):
        return f"sqlite:///{self.path}"

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None, timeout=60)

    def version(self):
        return f"SQLite {sqlite3.sqlite_version}"

    def exists(self):
        return self.path.exists()

    def reset(self, template=None):
        self.close()
        shutil.rmtree(self.path.parent)
        if template:
            shutil.copyfile(template.path, self.path)
            with open(self.path, "rb") as copy:
                os.fsync(copy.fileno())  # or the first checkpoint of the timed run would pay for the copy

    def keep_as(self, other):
        self.query("pragma wal_checkpoint(truncate)")
        self.close()
        other.reset()
        self.path.rename(other.path)

    def columns(self, table):
        return [name for (name,) in self.query(f"select name from pragma_table_info('{table}')")]

    def size_mb(self):
        return sum(path.stat().st_size for path in self.path.parent.iterdir()) / 2**20

    def connections(self, pid):
        return procfs.times_open(pid, self.path)


class MariaDB(Store):
    server = staticmethod(servers.mariadb)

    @property
    def url(self):
        return f"mariadb://root@{HOST}:{self.port}/{self.name}"

    def connect(self):
        return pymysql.connect(host=HOST, port=self.port, user="root", database=self.name, autocommit=True)

    def version(self):
        with closing(self.sibling("mysql")) as admin:
            return "MariaDB " + admin.value("select version()").partition("-")[0]

    def reset(self):
        self.close()
        with closing(self.sibling("mysql")) as admin:
            admin.query(f"drop database if exists {self.name}")
            admin.query(f"create database {self.name} character set utf8mb4")

    def settle(self):
        for (table,) in self.query("show tables"):
            self.query(f"analyze table `{table}`")


class Redis(Store):
    server = staticmethod(servers.redis_server)
    appendfsync = "always"

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def connect(self):
        return redis.Redis(HOST, self.port, socket_timeout=120)

    def version(self):
        return f"Redis {self.connection.info()['redis_version']}"

    @property
    def _snapshot(self):
        """A kept store is a file, so that it takes none of the server's memory while other cases run."""
        return folder("redis-fills") / f"{self.name}.rdb"

    def exists(self):
        return self._snapshot.exists()

    def reset(self, template=None):
        self.connection.flushall()
        self.connection.config_set("appendfsync", self.appendfsync)
        if template:
            shutil.copyfile(template._snapshot, folder("redis") / "dump.rdb")
            self.connection.execute_command("DEBUG", "RELOAD", "NOSAVE")

    def keep_as(self, other):
        self.connection.save()
        (folder("redis") / "dump.rdb").rename(other._snapshot)


class RedisEverySecond(Redis):
    appendfsync = "everysec"


STORES = {
    "postgres": Postgres,
    "sqlite": SQLite,
    "mariadb": MariaDB,
    "redis-always": Redis,
    "redis-everysec": RedisEverySecond,
}
