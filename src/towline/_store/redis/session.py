"""A conversation with whichever Redis server holds a namespace, written once for blocking and awaiting.

A session outlives its connections. It numbers its requests, and the scripts remember each session's latest write, so
after a lost connection it finds the server again and sends the same request once more. Its methods yield what a
wire's methods return, and are sent the (awaited) result.
"""

from __future__ import annotations

import logging
import random
import secrets
from collections.abc import Sequence
from hashlib import sha1
from time import monotonic
from typing import Any, Final, NamedTuple, TypeAlias

from towline._common.errors import Contended, StoreError, TransactionError
from towline._db.address import Address
from towline._db.connection import describe, disk_full, unreachable
from towline._db.contract import Deadlock, Mode, Op, PoolSettings
from towline._store.redis.connect import Target
from towline._store.redis.wire import Command, Wire, is_a

Node: TypeAlias = tuple[str, int]

#: A Sentinel or a cluster's node that is silent must leave time to ask the next.
_GLANCE: Final = 1.0
_FAILOVER_PAUSE: Final = 0.1
#: Well within the life of a script's receipt, after which a resent request would take effect again.
_RESEND_WITHIN: Final = 60.0
#: Replies that mean: nothing was done, and the right server is elsewhere or not ready.
_NOT_HERE: Final = ("ReadOnlyError", "AskError", "TryAgainError", "ClusterDownError")

logger = logging.getLogger("towline")


class Script:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self.sha = sha1(text, usedforsecurity=False).hexdigest()


class Request(NamedTuple):
    script: Script
    clock: str  # "" for the server's own
    body: bytes
    watch: Sequence[str] | None = None  # for a commit, the keys that it checks
    turn: int = 0  # for how many milliseconds to reserve what it locks
    beside: Sequence[Command] = ()  # a handler's commands, to run with the commit or not at all


class Overtaken(Deadlock):
    """Something that a unit had locked was changed before its commit. Like any victim, it is run again."""


def prefix(address: Address) -> str:
    return f"{{{address.namespace}}}:"


def arguments(address: Address, request: Request, sender: str, serial: int) -> Command:
    """What follows the script in EVAL.

    The second key never exists. While a cluster moves the slot, that has it refuse a script before it starts, and not
    halfway, at the first key that has gone.
    """
    keys = prefix(address)
    return 2, f"{keys}last_id", f"{keys}absent", request.clock, sender, serial, request.turn, request.body


class Session:
    """What a pool takes for a connection. It finds the server again whenever it has to."""

    mode = Mode.DIRECT

    def __init__(self, address: Address, target: Target, settings: PoolSettings, wire: Wire) -> None:
        self._address, self._target, self._settings, self._wire = address, target, settings, wire
        self._timeout: float = target.options.get("socket_timeout", settings.timeout)
        self._name, self._serial = secrets.token_hex(8), 0
        self._nodes = list(target.hosts)
        self._failed = False

    def alive(self) -> bool:
        return True  # if its connection is not, the next request makes another

    def reusable(self) -> bool:
        return not self._failed

    def perform(self, request: Request) -> Op[Any]:
        self._serial += 1
        self._failed = False
        began, pause = monotonic(), 0.0005
        while True:
            reply = yield from self._deliver(request)
            if not isinstance(reply, Exception):
                return reply
            if not str(reply).startswith(("WAIT ", "BUSY ")):  # for a turn, or for a long script
                raise self._refusal(reply) from reply
            if monotonic() - began > self._settings.lock_wait:
                raise Contended(f"another operation was in the way at {self._address}")
            pause = min(pause * 1.5, 0.02)
            yield self._wire.sleep(random.uniform(pause / 2, pause))

    def _deliver(self, request: Request) -> Op[Any]:
        """The reply of the server that holds the namespace, which may be an error."""
        wire, deadline = self._wire, monotonic() + min(self._timeout, _RESEND_WITHIN)
        fails_over, redirected = self._target.topology in ("sentinel", "cluster"), False
        while True:
            was_open = reached = wire.is_open
            try:
                if not was_open:
                    yield from self._connect()
                    reached = True
                reply = yield from (self._in_multi(request) if request.beside else self._evaluate(request))
                if not is_a(reply, *_NOT_HERE):
                    return reply
                error = reply
            except Exception as raised:
                if not is_a(raised, "RedisError", "OSError"):
                    raise
                error = raised
            yield wire.close()
            if is_a(error, "MovedError") and self._target.topology == "cluster":
                node = error.host or self._nodes[0][0], error.port
                self._nodes = [node, *(each for each in self._nodes if each != node)]
                was_open, redirected = not redirected, True
            hopeless = is_a(error, "AuthenticationError", "AuthorizationError") or not (was_open or fails_over)
            if hopeless or monotonic() >= deadline or (reached and is_a(error, "TimeoutError")):
                self._failed = True
                raise self._failure(error, reached) from error
            if not was_open:
                yield wire.sleep(_FAILOVER_PAUSE)

    def _connect(self) -> Op[None]:
        target, wire = self._target, self._wire
        options = {name: value for name, value in target.options.items() if not name.startswith("sentinel_")}
        if target.topology in ("single", "unix"):
            return (yield wire.open(target, self._nodes[0], options, self._timeout))  # type: ignore[no-any-return]
        error: Exception | None = None
        for node in list(self._nodes):
            try:
                if target.topology == "sentinel":
                    yield wire.open(target, (yield from self._primary(node, options)), options, self._timeout)
                else:  # any node will do, as it redirects us
                    yield wire.open(target, node, options, min(self._timeout, _GLANCE))
                return
            except Exception as raised:
                if not is_a(raised, "RedisError", "OSError"):
                    raise
                error = raised
                self._nodes.append(self._nodes.pop(0))
        assert error
        raise error

    def _primary(self, sentinel: Node, options: dict[str, Any]) -> Op[Node]:
        target, wire, patience = self._target, self._wire, min(self._timeout, _GLANCE)
        login = {name: target.options.get(f"sentinel_{name}") for name in ("username", "password")}
        yield wire.open(target, sentinel, options | login | {"db": 0}, patience)
        [reply] = yield wire.send([("SENTINEL", "GET-MASTER-ADDR-BY-NAME", target.name)], patience)
        yield wire.close()
        if isinstance(reply, Exception):
            raise reply
        if not reply:
            raise StoreError(f"the Sentinels at {self._address} watch no service called {target.name!r}")
        return reply[0].decode(), int(reply[1])

    def _evaluate(self, request: Request, *phase: str, before: Sequence[Command] = ()) -> Op[Any]:
        rest = (*arguments(self._address, request, self._name, self._serial), *phase)
        *earlier, reply = yield self._wire.send([*before, ("EVALSHA", request.script.sha, *rest)], self._timeout)
        if is_a(reply, "NoScriptError"):
            [reply] = yield self._wire.send([("EVAL", request.script.text, *rest)], self._timeout)
        return next((each for each in earlier if isinstance(each, Exception)), reply)

    def _in_multi(self, request: Request) -> Op[Any]:
        """Nothing in a MULTI can stop the rest, so the commit is checked beforehand, under a WATCH."""
        keys = [prefix(self._address) + name for name in (*(request.watch or ()), f"receipt:{self._name}")]
        # Loaded inside, since a NOSCRIPT there would leave the handler's commands done and the step not.
        commit = "EVAL", request.script.text, *arguments(self._address, request, self._name, self._serial), "checked"
        while (reply := (yield from self._evaluate(request, "check", before=[("WATCH", *keys)]))) == b"ready":
            opened, ours, *queued, results = yield self._wire.send(
                [("MULTI",), commit, *request.beside, ("EXEC",)], self._timeout
            )
            if isinstance(results, list):
                for command, result in zip(request.beside, results[1:], strict=True):
                    if isinstance(result, Exception):
                        logger.error("a step has committed, but Redis refused its %s: %s", command[0], result)
                return results[0]
            if results is not None:
                if is_a(ours, *_NOT_HERE, "OutOfMemoryError") or isinstance(opened, Exception):
                    return ours
                raise self._unfit(next(each for each in (*queued, ours, results) if isinstance(each, Exception)))
        yield self._wire.send([("UNWATCH",)], self._timeout)
        return reply

    def _unfit(self, error: Exception) -> TransactionError:
        reason = describe(self._address, error)
        if is_a(error, "MovedError", "ClusterCrossSlotError") or "CROSSSLOT" in reason:
            reason = f"on a cluster, each key in it must contain {prefix(self._address)[:-1]} to share the jobs' slot"
        return TransactionError(f"Redis refused the step's pipeline, and ran none of it: {reason}")

    def _refusal(self, error: Exception) -> StoreError:
        address, reason = self._address, describe(self._address, error)
        if reason.startswith("OVERTAKEN "):
            return Overtaken(f"another operation was in the way at {address}: a {reason.partition(' ')[2]}")
        if is_a(error, "OutOfMemoryError"):
            return StoreError(
                f"{address} is out of memory, so nothing was stored; let workers drain it, shorten the tasks' `keep`, "
                "or raise `maxmemory`"
            )
        if "No space left on device" in reason:
            return disk_full(address, reason)
        if "near '#'" in reason:
            return StoreError(f"{address} is too old: Towline needs Redis 7 or later, or Valkey")
        return StoreError(f"{address} refused a command: {reason}")

    def _failure(self, error: Exception, reached: bool) -> StoreError:
        address, reason = self._address, describe(self._address, error)
        if not reached:
            return unreachable(address, error)
        if is_a(error, "TimeoutError"):
            return StoreError(f"{address} did not answer within {self._timeout:g} s")
        if is_a(error, "MovedError") and self._target.topology != "cluster":
            return StoreError(f"{address} is a node of a cluster; start its URL with redis+cluster://")
        if is_a(error, "ReadOnlyError"):
            return StoreError(f"{address} is a read-only replica; name the primary, or use redis+sentinel://")
        if is_a(error, *_NOT_HERE):
            return StoreError(f"{address} is not serving the namespace's slot at present: {reason}")
        return StoreError(f"lost the connection to {address}: {reason}")
