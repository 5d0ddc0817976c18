"""PostgreSQL, its standby, and PgBouncer."""

import signal

from tests.support.network import HOST, with_options, with_port
from tests.support.servers.base import Server
from tests.support.stores import connect, query
from tests.support.waiting import until


class Postgres(Server):
    program = "postgres"
    refuses_root = True
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave.
    hostile = {  # noqa: RUF012
        "default_transaction_isolation": "serializable",
        "statement_timeout": "20s",
        "lock_timeout": "20s",
        "synchronous_commit": "off",
        "standard_conforming_strings": "off",
        "DateStyle": "SQL, DMY",
        "IntervalStyle": "sql_standard",
        "TimeZone": "Pacific/Chatham",
        "extra_float_digits": -3,
        "bytea_output": "escape",
        "quote_all_identifiers": "on",
        "transform_null_equals": "on",
        "enable_nestloop": "off",
    }

    @property
    def url(self):
        return f"postgresql://postgres@{HOST}:{self.port}/postgres"

    @staticmethod
    def ping(url):
        query(url, "SELECT 1")

    def standby(self, **options):
        """A synchronous standby, not yet started. Once it has started, commits here wait for it."""
        return Standby(self, **{"durable": self.durable, "settings": self.settings, "version": self.version, **options})

    def _tool(self, name):
        return self.binary.resolve().with_name(name)

    def _create_data(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--wal-segsize=1"]
        self._copy_or_initialise(self._tool("initdb"), "--no-sync", *options, self.data)

    def _arguments(self):
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": self.directory,
            "max_connections": 300,
            "password_encryption": "scram-sha-256",  # the default since 14
            "shared_buffers": "32MB",
            "fsync": self.durable,
            "full_page_writes": self.durable,
            # Keeps shared memory in the data directory, where a crash cannot leak it.
            "dynamic_shared_memory_type": "mmap",
            **self.settings,
        }
        return ["-D", self.data, *(f"--{name}={value}" for name, value in settings.items())]

    def close(self):
        if self.running:  # An immediate shutdown is as quick as a kill, and frees the System V segment.
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(90)
        super().close()


class Standby(Postgres):
    def __init__(self, primary, **options):
        super().__init__(**options)
        self.primary = primary

    @property
    def failover_url(self):
        """Names both servers, and picks the one that takes writes."""
        hosts = f"{HOST}:{self.primary.port},{HOST}:{self.port}"
        return f"postgresql://postgres@{hosts}/postgres?target_session_attrs=read-write"

    def start(self):
        first = not self.data.exists()
        super().start()
        if first:
            query(self.primary.url, "ALTER SYSTEM SET synchronous_standby_names = '*'")
            query(self.primary.url, "SELECT pg_reload_conf()")
            until(lambda: query(self.primary.url, "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        return self

    def promote(self):
        """Make it a primary, and return once it takes writes."""
        assert query(self.url, "SELECT pg_promote()") == [(True,)]

    def _create_data(self):
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self._run(self._tool("pg_basebackup"), *options, "--dbname", self.primary.url, "--pgdata", self.data)


class PgBouncer(Server):
    """A pooler in transaction mode in front of `upstream`. Its `url` keeps that URL's namespace."""

    program = "pgbouncer"
    refuses_root = True

    def __init__(self, upstream, **options):
        super().__init__(**options)
        self.upstream = upstream

    @property
    def url(self):
        return with_options(with_port(self.upstream, self.port), host=None, port=None, sslmode=None)

    ping = staticmethod(Postgres.ping)

    def stop(self):
        self.crash()  # It holds no data, and what SIGTERM means differs between versions.

    def _arguments(self):
        with connect(self.upstream) as connection:
            info = connection.info
            target = f"host={info.host} port={info.port} dbname={info.dbname} user={info.user}"
            if info.password:
                target += " password='{}'".format(info.password.replace("'", "''"))
        settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            "max_client_conn": 300,
            # Hands each transaction another connection, so that reliance on session state shows.
            "server_round_robin": 1,
            **self.settings,
        }
        lines = ["[databases]", f"* = {target}", "[pgbouncer]", *(f"{k} = {v}" for k, v in settings.items())]
        config = self.data / "pgbouncer.ini"
        config.write_text("\n".join(lines) + "\n")
        self._hand_over(self.data)
        return [config]
