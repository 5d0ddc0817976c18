"""Finding the server that holds a namespace: the URL's only host, the Sentinels' primary, or a cluster's node."""

from __future__ import annotations

from time import monotonic
from typing import Any, Final

from towline._common.errors import StoreError
from towline._db.runner import Steps
from towline._store.redis.connection import NETWORK_ERRORS, Connection, is_a
from towline._store.redis.url import Node, Target

#: A Sentinel or a cluster's node that is silent must leave time to ask the next.
_NODE_TIMEOUT: Final = 1.0
#: While a Sentinel is in these states, it still names a primary whose replica may already have been promoted.
_PROMOTING: Final = (b"select_slave", b"send_slaveof_noone", b"wait_promotion")


class Discovery:
    def __init__(self, target: Target, timeout: float) -> None:
        self.timeout: float = target.options.get("socket_timeout", timeout)
        self._target, self._node_timeout = target, min(self.timeout, _NODE_TIMEOUT)
        self._nodes = target.hosts
        self._primary: Node | None = None
        self._replicas: set[Node] | None = None  # the primary's, when the Sentinels last confirmed it
        self._confirmed_at = 0.0

    def connect(self, connection: Connection) -> Steps[None]:
        """On a cluster any node will do, since it redirects us."""
        target, self._replicas = self._target, None
        connect_timeout = self._node_timeout if target.topology == "cluster" else self.timeout
        nodes, options = self._nodes, target.options
        if target.address.password_function:
            options = options | {"password": (yield connection.with_password(target.address, self.timeout)).password}
        for tried, node in enumerate(nodes, 1):
            try:
                if target.topology == "sentinel":
                    _, _, node = yield from self._ask(node, connection)
                    self._primary = node
                yield connection.open(target, node, options, connect_timeout, self.timeout)
                return
            except Exception as error:
                if target.address.password_function and options["password"] in str(error):
                    error.args = (str(error).replace(options["password"], "***"),)  # a server without AUTH quotes it
                self._nodes = nodes[tried:] + nodes[:tried]
                if tried == len(nodes) or not is_a(error, *NETWORK_ERRORS):
                    raise

    def prefer(self, node: Node) -> None:
        node = node[0] or self._nodes[0][0], node[1]  # A cluster's redirection may leave out the host.
        self._nodes = (node, *(each for each in self._nodes if each != node))

    def confirm_primary(self, role: Any, spare: Connection) -> Steps[None]:
        """Raise `ConnectionError` if the Sentinels are replacing the server that gave this reply to ROLE.

        In a planned failover the old primary takes writes for some ten seconds more, and they are all lost. But the
        promoted replica leaves it at once, so the Sentinels need to be asked only when the replicas change. For a user
        who may not run ROLE, they are asked once a second.
        """
        denied = isinstance(role, Exception)
        replicas = set() if denied or role[0] != b"master" else {(host, port) for host, port, _ in role[2]}
        if replicas == self._replicas and not (denied and monotonic() > self._confirmed_at + 1):
            return
        answers = []
        for sentinel in self._nodes:  # Only the one that leads a failover knows of it at first.
            try:
                answers.append((*(yield from self._ask(sentinel, spare)), sentinel))
            except Exception as error:
                if not is_a(error, *NETWORK_ERRORS, "StoreError"):
                    raise
        if answers:  # If no Sentinel answers, none can fail over. On a tie, the one that we connected through wins.
            _, promoting, primary, sentinel = max(answers, key=lambda answer: answer[:2])
            if promoting or primary != self._primary:
                self.prefer(sentinel)
                raise ConnectionError("the Sentinels are replacing the primary")
        self._replicas, self._confirmed_at = replicas, monotonic()

    def _ask(self, sentinel: Node, connection: Connection) -> Steps[tuple[int, bool, Node]]:
        """The epoch of this Sentinel's knowledge, whether it is promoting a replica, and the primary that it names."""
        target = self._target
        try:
            yield connection.open(target, sentinel, target.sentinel_options, self._node_timeout, self._node_timeout)
            details, primary = yield connection.send(
                [("SENTINEL", "MASTER", target.name), ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", target.name)]
            )
        except Exception:
            yield connection.close()
            raise
        yield connection.close()
        if isinstance(primary, Exception):
            raise primary
        if not primary:
            raise StoreError(f"the Sentinels at {target.address} watch no service called {target.name!r}")
        fields = dict(zip(details[::2], details[1::2], strict=True)) if isinstance(details, list) else {}
        promoting = fields.get(b"failover-state") in _PROMOTING
        return int(fields.get(b"config-epoch", 0)), promoting, (primary[0].decode(), int(primary[1]))
