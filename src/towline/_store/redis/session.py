"""Getting a request to take effect exactly once, across lost connections and failovers.

A session numbers its requests, and each write leaves a receipt on the server. After a lost connection the session finds
the server again and resends the request; if the script finds the receipt, it only repeats its answer.
"""

from __future__ import annotations

import logging
import random
import re
import secrets
from collections.abc import Sequence
from time import monotonic
from typing import Any, Final

from towline._common.errors import Contended, StoreError, TransactionError
from towline._db.contract import Deadlock, Mode, PoolSettings, Unavailable
from towline._db.errors import describe, disk_full, unreachable
from towline._db.runner import Steps, adrive, drive
from towline._store.redis.connection import (
    NETWORK_ERRORS,
    AsyncConnection,
    BlockingConnection,
    Command,
    Connection,
    is_a,
)
from towline._store.redis.discovery import Discovery
from towline._store.redis.scripts import Request, key_prefix
from towline._store.redis.url import Target

_FAILOVER_PAUSE: Final = 0.1
_LONGEST_RESERVATION: Final = 30.0
#: Well within the life of a receipt, after which a resent request would take effect again.
_RESEND_WITHIN: Final = 60.0
#: Replies that mean: nothing was done, and the right server is elsewhere or not ready.
_WRONG_SERVER: Final = ("ReadOnlyError", "AskError", "TryAgainError", "ClusterDownError")

logger = logging.getLogger("towline")


class _Session:
    """A pool holds these in place of connections. Each reconnects by itself."""

    mode = Mode.DIRECT
    _connection_class: type[Connection]

    def __init__(self, target: Target, settings: PoolSettings) -> None:
        self._target, self._address, self._lock_wait = target, target.address, settings.lock_wait
        self._connection, self._discovery = self._connection_class(), Discovery(target, settings.timeout)
        self._prefix, self._name, self._serial = key_prefix(target.address), secrets.token_hex(8), 0
        self._failed = self._resent = False
        self._reserve_ms, self._try_began = 0, monotonic()

    def alive(self) -> bool:
        """Asked as it leaves the pool, for an operation that has had no conflict yet."""
        self._reserve_ms, self._try_began = 0, monotonic()
        return True

    def reusable(self) -> bool:
        return not self._failed

    def close(self) -> Any:
        return self._connection.close()

    def _perform(self, request: Request) -> Steps[Any]:
        """The script's answer, after waiting for any reservation, or long script, that is in the way."""
        self._serial += 1
        self._failed = self._resent = False
        began, pause = monotonic(), 0.0005
        while isinstance(reply := (yield from self._deliver(request)), Exception):
            if str(reply).startswith("CONFLICT "):
                self._reserve_on_next_try()
            if not str(reply).startswith(("WAIT ", "BUSY ")):
                raise self._refusal(reply) from reply
            if monotonic() - began > self._lock_wait:
                raise Contended(f"another operation was in the way at {self._address}")
            pause = min(pause * 1.5, 0.02)
            yield self._connection.sleep(random.uniform(pause / 2, pause))
        return reply

    def _reserve_on_next_try(self) -> None:
        """After a conflict, an operation reserves what it locks, so that a stream of smaller writes cannot starve it.

        The reservation is long enough for another try like the last, and short in case this process dies holding it.
        """
        seconds = min(1 + 3 * (monotonic() - self._try_began), _LONGEST_RESERVATION)
        self._reserve_ms, self._try_began = round(1000 * seconds), monotonic()

    def _deliver(self, request: Request | None) -> Steps[Any]:
        """The reply of the server that holds the namespace, which may be an error. With no request it only connects."""
        connection, deadline = self._connection, monotonic() + min(self._discovery.timeout, _RESEND_WITHIN)
        fails_over, redirected = self._target.topology in ("sentinel", "cluster"), False
        while True:
            retry_at_once = connected = connection.raw is not None  # An old connection may just be stale.
            try:
                if not connected:
                    yield from self._discovery.connect(connection)
                    connected = True
                if request is None:
                    return None
                reply = yield from (self._run_in_multi(request) if request.handler_commands else self._run(request))
                if not (is_a(reply, *_WRONG_SERVER) or _from_replica(reply)):
                    return reply
                error = reply
            except Exception as raised:
                if not is_a(raised, *NETWORK_ERRORS):
                    raise
                error = raised
                self._resent |= connected
            yield connection.close()
            if is_a(error, "MovedError") and self._target.topology == "cluster":
                self._discovery.prefer((error.host, error.port))
                retry_at_once, redirected = not redirected, True
            give_up = is_a(error, "AuthenticationError", "AuthorizationError") or not (retry_at_once or fails_over)
            if give_up or monotonic() >= deadline or (connected and is_a(error, "TimeoutError")):
                self._failed = True
                raise self._failure(error, connected) from error
            if not retry_at_once:
                yield connection.sleep(_FAILOVER_PAUSE)

    def _send(self, *commands: Command) -> Steps[list[Any]]:
        """Under Sentinel, replies count only if the server was still the primary after it had run the commands."""
        sentinel = self._target.topology == "sentinel"
        replies: list[Any] = yield self._connection.send([*commands, ("ROLE",)] if sentinel else commands)
        if sentinel:
            yield from self._discovery.confirm_primary(replies.pop(), self._connection_class())
        return replies

    def _arguments(self, request: Request, phase: str) -> Command:
        return request.arguments(self._prefix, self._name, self._serial, phase, self._reserve_ms, resent=self._resent)

    def _run(self, request: Request, phase: str = "", before: Sequence[Command] = ()) -> Steps[Any]:
        arguments = self._arguments(request, phase)
        *earlier, reply = yield from self._send(*before, ("EVALSHA", request.script.sha, *arguments))
        if is_a(reply, "NoScriptError"):
            [reply] = yield from self._send(("EVAL", request.script.text, *arguments))
        return next((each for each in earlier if isinstance(each, Exception)), reply)

    def _run_in_multi(self, request: Request) -> Steps[Any]:
        """Nothing in a MULTI can stop the rest of it, so the commit is checked beforehand, under a WATCH."""
        watch = "WATCH", *(self._prefix + key for key in (*(request.locked_keys or ()), f"receipt:{self._name}"))
        # EVAL, since a NOSCRIPT error here would leave the handler's commands done and the step not.
        commit = "EVAL", request.script.text, *self._arguments(request, "checked")
        while (reply := (yield from self._run(request, "check", [watch]))) == b"ready":
            multi, ours, *theirs, results = yield from self._send(
                ("MULTI",), commit, *request.handler_commands, ("EXEC",)
            )
            if isinstance(results, list):
                for command, result in zip(request.handler_commands, results[1:], strict=True):
                    if isinstance(result, Exception):
                        logger.error("a step has committed, but Redis refused its %s: %s", command[0], result)
                return results[0]
            if results is not None:  # None means that a watched key has changed.
                if is_a(ours, *_WRONG_SERVER, "OutOfMemoryError") or isinstance(multi, Exception):
                    return ours
                raise self._bad_pipeline(next(each for each in (*theirs, ours, results) if isinstance(each, Exception)))
        yield self._connection.send([("UNWATCH",)])
        return reply

    def _bad_pipeline(self, error: Exception) -> TransactionError:
        reason = describe(self._address, error)
        if is_a(error, "MovedError", "ClusterCrossSlotError") or "CROSSSLOT" in reason:
            reason = f"on a cluster, each key in it must contain {self._prefix[:-1]} to share the jobs' slot"
        return TransactionError(f"Redis refused the step's pipeline, and ran none of it: {reason}")

    def _refusal(self, error: Exception) -> StoreError:
        address, reason = self._address, describe(self._address, error)
        if reason.startswith("CONFLICT "):  # What it locked has changed, so it is run again as after a deadlock.
            return Deadlock(f"another operation was in the way at {address}: {reason.partition(' ')[2]}")
        if is_a(error, "OutOfMemoryError"):
            return StoreError(
                f"{address} is out of memory, so nothing was stored; let workers drain it, shorten the tasks' `keep`, "
                "or raise `maxmemory`"
            )
        if is_a(error, "NoPermissionError"):
            return StoreError(f"{address} refused a command: {reason}; grant the permissions in Towline's Redis manual")
        if "No space left on device" in reason:
            return disk_full(address, reason)
        if "near '#'" in reason:  # It does not know the scripts' first line.
            return StoreError(f"{address} is too old: Towline needs Redis 7 or later, or Valkey")
        return StoreError(f"{address} refused a command: {reason}")

    def _failure(self, error: Exception, connected: bool) -> StoreError:
        address, reason = self._address, describe(self._address, error)
        if not connected:
            hung_up = not self._target.tls and re.search("closed by server|while reading|while writing", reason)
            hint = "; if the server requires TLS, start the URL with rediss://" if hung_up else ""
            return unreachable(address, error, hint)
        if is_a(error, "TimeoutError"):
            return Unavailable(f"{address} did not answer within {self._discovery.timeout:g} s")
        if is_a(error, "MovedError") and self._target.topology != "cluster":
            return StoreError(f"{address} is a node of a cluster; start its URL with redis+cluster://")
        if _from_replica(error):
            return Unavailable(
                f"{address} is a replica, so it takes no jobs; name the primary, or use redis+sentinel://"
            )
        if is_a(error, *_WRONG_SERVER):
            return Unavailable(f"{address} is not serving the namespace's slot at present: {reason}")
        return Unavailable(f"lost the connection to {address}: {reason}")


def _from_replica(reply: object) -> bool:
    """Redis 7.0.0 refuses a script in words, without the code READONLY."""
    return is_a(reply, "ReadOnlyError") or (is_a(reply, "ResponseError") and "on readonly replica" in str(reply))


class BlockingSession(_Session):
    _connection_class = BlockingConnection

    def execute(self, request: Request) -> Any:
        return drive(self._perform(request))


class AsyncSession(_Session):
    _connection_class = AsyncConnection

    async def connect(self) -> None:
        await adrive(self._deliver(None))

    async def execute(self, request: Request) -> Any:
        return await adrive(self._perform(request))
