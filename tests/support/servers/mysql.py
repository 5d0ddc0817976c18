"""MySQL and MariaDB."""

import os
import subprocess
from types import MappingProxyType

from tests.support.needs import missing, need_binary
from tests.support.network import HOST
from tests.support.servers.base import Server
from tests.support.stores import query

_HOSTILE = {
    "autocommit": 0,
    "completion_type": "CHAIN",
    "transaction_isolation": "SERIALIZABLE",
    "character_set_server": "latin1",
    "default_time_zone": "+13:00",
    "max_join_size": 1,
    "sql_safe_updates": 1,
    "sql_select_limit": 2,
    "sql_auto_is_null": 1,
}
_LEAN = {"innodb_doublewrite": "OFF", "innodb_flush_log_at_trx_commit": 0}
_NOT_ON_THE_COMMAND_LINE = ("sql_safe_updates", "sql_select_limit", "sql_auto_is_null")


class _MySQLFamily(Server):
    scheme = None
    defaults = None

    @property
    def url(self):
        return f"{self.scheme}://root@{HOST}:{self.port}/test"

    @staticmethod
    def ping(url):
        query(url, "SELECT 1")

    def _options(self, **settings):
        settings = {"datadir": self.data, "innodb_buffer_pool_size": "64M", **self.defaults, **settings}
        if os.geteuid() == 0:
            settings["user"] = "root"
        return ["--no-defaults", *(f"--{name}={value}" for name, value in settings.items())]

    def _arguments(self):
        init_file = self.directory / "init.sql"
        chosen = dict(self.settings)
        late = [f"SET GLOBAL {name} = {chosen.pop(name)};\n" for name in _NOT_ON_THE_COMMAND_LINE if name in chosen]
        init_file.write_text("".join(["CREATE DATABASE IF NOT EXISTS test;\n", *late]))
        settings = {
            "bind_address": HOST,
            "port": self.port,
            "socket": self.directory / "socket",
            "pid_file": self.directory / "pid",
            "tmpdir": self.directory,
            "init_file": init_file,
            "max_connections": 300,
            "innodb_flush_log_at_trx_commit": 1 if self.durable else 2,
        }
        return self._options(**settings | chosen)


class MariaDB(_MySQLFamily):
    program = "mariadbd"
    scheme = "mariadb"
    hostile = MappingProxyType({**_HOSTILE, "sql_mode": "ORACLE,NO_BACKSLASH_ESCAPES,EMPTY_STRING_IS_NULL"})
    # Each test makes and drops its tables, and a file for each of them costs more than most tests' queries.
    lean = MappingProxyType({**_LEAN, "debug_no_sync": "ON", "innodb_file_per_table": "OFF"})

    @property
    def defaults(self):
        return {"innodb_log_file_size": "16M"}

    def _create_data(self):
        options = [*self._options(tmpdir=self.directory), "--auth-root-authentication-method=normal"]
        self._copy_or_initialise(need_binary("mariadb-install-db"), *options, "--skip-test-db")


class MySQL(_MySQLFamily):
    program = "mysqld"
    scheme = "mysql"
    hostile = MappingProxyType({**_HOSTILE, "sql_mode": "ANSI,NO_BACKSLASH_ESCAPES"})
    lean = MappingProxyType({**_LEAN, "innodb_flush_method": "nosync"})

    @property
    def defaults(self):
        # Without TLS, a proxy in front can read the requests.
        # Before 8.0.30 the size of the redo log has another name.
        redo_log = {"innodb_log_file_size" if self.version == "oldest" else "innodb_redo_log_capacity": "16M"}
        # Its log's threads spin, which takes processor time from the tests. The oldest cannot do without them.
        threads = {} if self.version == "oldest" else {"innodb_log_writer_threads": "OFF"}
        return {**redo_log, **threads, "mysqlx": "OFF", "skip_log_bin": "ON", "tls_version": ""}

    def _find_binary(self):
        binary = super()._find_binary()
        if "MariaDB" in subprocess.check_output([binary, "--version"], text=True):
            missing(f"MySQL is not installed ({binary} is MariaDB); .ci/run shows how to get it")
        return binary

    def _create_data(self):
        self._copy_or_initialise(self.binary, *self._options(tmpdir=self.directory), "--initialize-insecure")
