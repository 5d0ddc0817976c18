"""A durable store of the run's own, its notifier, and the breakable lines that lead to them."""

import threading
from contextlib import ExitStack

from tests.support import servers
from tests.support.network import HOST, with_options
from tests.support.proxy import Proxy
from tests.support.stores import query


class Line:
    """One process's way to a store: a proxy for each of its servers. A fault holds `lock` while it lasts."""

    def __init__(self, url, proxies=()):
        self.url, self.proxies, self.lock = url, proxies, threading.Lock()


class Site(ExitStack):
    """`url` leads straight to the store, for the harness alone."""

    #: What a request that commits a transaction holds.
    commit = b"COMMIT"

    def __init__(self, directory):
        super().__init__()
        self.directory, self.lock = directory, threading.Lock()

    def line(self):
        return self._line_to(self.url)

    def notifier_line(self):
        return self.line()

    def crash(self):
        self.server.crash()

    def restart(self):
        self.server.start()

    def _serve(self, server, **options):
        self.server = self.enter_context(server)
        self.url = with_options(server.url, **options)

    def _line_to(self, url):
        proxy = self.enter_context(Proxy(url))
        return Line(proxy.url, [proxy])


class SQLite(Site):
    def start(self):
        self.url = f"sqlite:///{self.directory / 'jobs.db'}"

    def line(self):
        return Line(self.url)

    def notifier_line(self):
        return self._line_to(self.enter_context(servers.Redis()).url)


class Redis(Site):
    commit = b"EXEC"

    def start(self):
        self._serve(servers.Redis(durable=True))


class MariaDB(Site):
    def start(self):
        self._serve(servers.MariaDB(durable=True), ssl_mode="DISABLED")

    def notifier_line(self):
        return self._line_to(self.enter_context(servers.Nats()).url)


class MySQL(Site):
    def start(self):
        # Its log threads spin, which makes each commit crawl on a machine with few cores. Neither affects durability.
        settings = {"innodb_log_writer_threads": "OFF", "performance_schema": "OFF"}
        self._serve(servers.MySQL(durable=True, settings=settings), ssl_mode="DISABLED")

    notifier_line = SQLite.notifier_line


class Postgres(Site):
    """A primary and its synchronous standby, which swap ports at each failover. Every URL names both."""

    def start(self):
        self._serve(servers.Postgres(durable=True, settings={"wal_keep_size": "1GB"}))
        self.standby = self.enter_context(self.server.standby())
        self._hosts = [self.server.url, self.standby.url]
        self.url = self.standby.failover_url

    def line(self):
        proxies = [self.enter_context(Proxy(url)) for url in self._hosts]
        hosts = ",".join(f"{HOST}:{proxy.port}" for proxy in proxies)
        return Line(f"postgresql://postgres@{hosts}/postgres?target_session_attrs=read-write&sslmode=disable", proxies)

    def restart(self):
        super().restart()
        self._catch_up()

    def promote(self):
        """After a crash. The old primary's data is never used again: a new standby takes its port."""
        lost, self.server = self.server, self.standby
        self.server.promote()
        self.standby = self.server.standby()
        self.standby.port = lost.port
        self.enter_context(self.standby)
        self._catch_up()

    def _catch_up(self):
        """A commit that waits for the standby, which then has all that came before."""
        query(self.server.url, "SELECT pg_logical_emit_message(true, 'chaos', '')")


SITES = {"sqlite": SQLite, "postgres": Postgres, "mariadb": MariaDB, "mysql": MySQL, "redis": Redis}
