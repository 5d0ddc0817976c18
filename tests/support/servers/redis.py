"""Redis and Valkey: alone, watched by Sentinels, and as a cluster."""

from types import MappingProxyType

from tests.support.network import HOST
from tests.support.servers.base import Server, Service
from tests.support.stores import connect
from tests.support.waiting import until


class Redis(Server):
    """Unless it is `durable`, it comes back empty from a stop or a crash."""

    program = "redis-server"
    # It hangs up on idle clients, and its small hashes and sets keep no order.
    hostile = MappingProxyType({"timeout": 1, "hash-max-listpack-entries": 0, "set-max-intset-entries": 0})

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    @staticmethod
    def ping(url):
        with connect(url) as connection:
            connection.ping()

    def command(self, *words):
        with connect(self.url) as connection:
            return connection.execute_command(*words)

    def _arguments(self):
        settings = {
            "bind": HOST,
            "port": self.port,
            "dir": self.data,
            "save": '""',
            "appendonly": "yes" if self.durable else "no",
            "appendfsync": "always",
            "repl-diskless-sync-delay": 0,
            **self.settings,
        }
        # Sentinels rewrite this file to remember roles, so later starts only add what has changed.
        config = self.data / "redis.conf"
        with config.open("a") as file:
            file.writelines(f"{name} {value}\n" for name, value in settings.items() - self._written.items())
        self._written = settings
        return [config]

    def _create_data(self):
        super()._create_data()
        self._written = {}


class Valkey(Redis):
    program = "valkey-server"


class _Sentinel(Server):
    program = "redis-server"
    ping = staticmethod(Redis.ping)
    command = Redis.command
    url = Redis.url

    def _create_data(self):
        super()._create_data()
        settings = {"bind": HOST, "port": self.port, "dir": self.data, **self.settings}
        (self.data / "sentinel.conf").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))

    def _arguments(self):
        return [self.data / "sentinel.conf", "--sentinel"]


class _Group(Service):
    """Several servers that start, stop and crash together. Each of `members` can also do so alone."""

    def start(self):
        for member in self.members:
            member.start()
        until(self._ready, 60, what=f"the {type(self).__name__} to form")
        return self

    def stop(self):
        for member in reversed(self.members):
            member.stop()

    def crash(self):
        for member in reversed(self.members):
            member.crash()

    def close(self):
        for member in reversed(self.members):
            member.close()


def _addresses(servers):
    return ",".join(f"{HOST}:{server.port}" for server in servers)


class RedisSentinel(_Group):
    """A primary, a replica and three Sentinels. `primary.crash()` brings about a failover."""

    service = "main"

    def __init__(self, *, durable=False, settings=None, parent=None):
        first, second = self.nodes = [Redis(durable=durable, settings=settings, parent=parent) for _ in range(2)]
        second.settings["replicaof"] = f"{HOST} {first.port}"
        watch = {
            "sentinel monitor": f"{self.service} {HOST} {first.port} 2",
            "sentinel down-after-milliseconds": f"{self.service} 1000",
            "sentinel failover-timeout": f"{self.service} 3000",
            "sentinel known-replica": f"{self.service} {HOST} {second.port}",
        }
        self.sentinels = [_Sentinel(settings=watch, parent=parent) for _ in range(3)]
        self.members = [*self.nodes, *self.sentinels]

    @property
    def url(self):
        return f"redis+sentinel://{_addresses(self.sentinels)}/{self.service}"

    @property
    def primary(self):
        """The node that the Sentinels now name."""
        sentinel = next(sentinel for sentinel in self.sentinels if sentinel.running)
        _, port = sentinel.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        return next(node for node in self.nodes if node.port == int(port))

    def fail_over(self):
        """Crash the primary, and return its successor once the Sentinels have promoted it."""
        old = self.primary
        old.crash()
        until(lambda: self.primary is not old, 90)
        return self.primary

    def _ready(self):
        links = [node.command("INFO", "replication").get("master_link_status") for node in self.nodes]
        views = [sentinel.command("INFO", "sentinel")["master0"] for sentinel in self.sentinels]
        return "up" in links and all(view["status"] == "ok" and view["sentinels"] == 3 for view in views)


class RedisCluster(_Group):
    """Three primaries that share the hash slots."""

    def __init__(self, *, durable=False, settings=None, parent=None):
        self.members = self.nodes = [Redis(durable=durable, settings=settings, parent=parent) for _ in range(3)]
        for node in self.nodes:
            node.settings |= {"cluster-enabled": "yes", "cluster-port": node._reserve_port()}
        self._formed = False

    @property
    def url(self):
        return f"redis+cluster://{_addresses(self.nodes)}"

    def node_for(self, key):
        """The node that the key's slot was given to."""
        slot = next(node for node in self.nodes if node.running).command("CLUSTER", "KEYSLOT", key)
        return next(node for index, node in enumerate(self.nodes) if slot in self._slots(index))

    def start(self):
        if not self._formed:
            for index, node in enumerate(self.nodes):
                slots = self._slots(index)
                node.start().command("CLUSTER", "ADDSLOTSRANGE", slots[0], slots[-1])
                node.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                for other in self.nodes[:index]:
                    node.command("CLUSTER", "MEET", HOST, other.port, other.settings["cluster-port"])
            self._formed = True
        return super().start()

    def _slots(self, index):
        return range(16384 * index // len(self.nodes), 16384 * (index + 1) // len(self.nodes))

    def _ready(self):
        return all(node.command("CLUSTER INFO")["cluster_state"] == "ok" for node in self.nodes)
