"""Redis's transactions are pipelines: a caller's, which we add an enqueue to, and a handler's, which we run.

Either way the operation reads on a connection of ours, and only its commit goes into the MULTI. Each class serves
blocking and async pipelines alike: for the latter, its methods return awaitables.
"""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Final, NoReturn, TypeVar

from towline._common.errors import TransactionError
from towline._db.adapters import check_async
from towline._db.address import Address
from towline._db.contract import Mode, Op, Work
from towline._db.extras import require
from towline._db.runner import Steps, adrive, drive
from towline._store.redis.connection import Command
from towline._store.redis.scripts import READS, Request, key_prefix

T = TypeVar("T")

_GUARDED: Final = ("execute", "watch", "discard")
#: They would change a connection that later steps commit on, or end the MULTI early.
_STATEFUL: Final = frozenset(
    "AUTH CLIENT DISCARD EXEC HELLO MONITOR PSUBSCRIBE QUIT RESET SELECT SSUBSCRIBE SUBSCRIBE".split()  # noqa: SIM905
)
_REFUSED: Final = (
    "a handler must not execute, watch or reset its step's pipeline: return to run its commands with the step's "
    "completion, or raise to drop them"
)


def _on_commit(op: Op[T], replace: Callable[[Request], Request | None]) -> Op[T]:
    """The same operation, with the request that commits it replaced, or else left unsent if `replace` gives None."""
    resume: Callable[[Any], Any] = op.send
    reply: Any = None
    while True:
        try:
            request = resume(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if request.locked_keys is not None:
            request = replace(request)
        try:
            resume, reply = op.send, ((yield request) if request else None)
        except Exception as error:
            resume, reply = op.throw, error


class Pipelines:
    """What one store needs to work with blocking pipelines, or with async ones."""

    def __init__(self, address: Address, pool: Any, *, is_async: bool) -> None:
        self.address, self.pool, self.is_async = address, pool, is_async
        self.package = "redis.asyncio" if is_async else "redis"
        self.drive: Callable[[Steps[Any]], Any] = adrive if is_async else drive
        self._verified: weakref.WeakSet[Any] = weakref.WeakSet()

    def check(self, pipeline: Any) -> None:
        """Refuse anything but a redis-py pipeline that is a MULTI."""
        cls, is_async = type(pipeline), self.is_async
        name = f"{cls.__module__}.{cls.__qualname__}"
        bases = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "redis"]
        if not bases:
            raise TransactionError(
                f"{name} cannot commit together with jobs that are kept in Redis: pass a redis-py pipeline, enqueue "
                "after your commit, or keep the jobs in that database"
            )
        if not bases[0].__name__.endswith("Pipeline"):
            raise TransactionError(f"{name} runs each command at once: pass its pipeline(transaction=True)")
        check_async(name, awaits=".asyncio." in bases[0].__module__, is_async=is_async)
        if strategy := _cluster_strategy(pipeline):
            atomic = type(strategy).__name__ == "TransactionStrategy"
            immediate = atomic and strategy._watching and not strategy._explicit_transaction
        else:
            atomic = pipeline.explicit_transaction or (pipeline.is_transaction if is_async else pipeline.transaction)
            immediate = pipeline.watching and not pipeline.explicit_transaction
        if immediate:
            raise TransactionError("after watch() a pipeline runs each command at once: call its multi() first")
        if not atomic:
            raise TransactionError("this pipeline is not a MULTI, so it is not atomic: use pipeline(transaction=True)")

    def verify_server(self, pipeline: Any) -> Steps[None]:
        """Ask, once for each of the caller's pools, whether it leads to the server and database that we use."""
        if "_from_towline" in vars(pipeline):
            return
        key, cluster = f"{key_prefix(self.address)}record:schema:installation", _cluster_strategy(pipeline)
        if cluster:
            pool = pipeline.cluster_client if self.is_async else pipeline.nodes_manager
        else:
            pool = pipeline.connection_pool
        if pool in self._verified:
            return
        if cluster:
            client = pool if self.is_async else pipeline.get_redis_connection(pipeline.get_node_from_key(key))
            theirs = yield client.get(key)
        elif pipeline.watching:  # it may hold the pool's only connection
            theirs = yield pipeline.immediate_execute_command("GET", key)
        else:
            theirs = yield require(self.package, "redis").Redis(connection_pool=pool).get(key)
        ours = yield self.pool.run(lambda _: _installation())
        if ours != (theirs.encode() if isinstance(theirs, str) else theirs):
            raise TransactionError(
                f"this pipeline leads to another Redis server or database than {self.address}, "
                "so it cannot be atomic with the jobs there"
            )
        if ours:
            self._verified.add(pool)


def _installation() -> Op[Any]:
    return (yield Request(READS, "", b'{"name": "installation"}'))


def _encoded(words: Command, encode: Callable[[Any], Any]) -> Command:
    """Encoded before anything is sent, so that a handler's mistake is never taken for the connection's."""
    name = words[0].decode() if isinstance(words[0], bytes) else words[0]
    first, *others = name.split()  # redis-py keeps a command of two words as one
    if first.upper() in _STATEFUL:
        raise TransactionError(
            f"a step's pipeline runs on Towline's own connection, so it cannot hold {name}; use a client of your own"
        )
    try:
        return first, *others, *map(encode, words[1:])
    except Exception as error:
        raise TransactionError(f"the step's pipeline was not run, as its {name} cannot be sent: {error}") from error


def _cluster_strategy(pipeline: Any) -> Any:
    return getattr(pipeline, "_execution_strategy", None)


class CallerPipeline:
    """The operation's commit is queued on the caller's pipeline, and the caller executes it."""

    def __init__(self, pipelines: Pipelines, pipeline: Any) -> None:
        pipelines.check(pipeline)
        self._pipelines, self._pipeline = pipelines, pipeline

    def after_commit(self, callback: Callable[[], None]) -> bool:
        return False

    def run(self, work: Work[T]) -> Any:
        return self._pipelines.drive(self._queue_commit(work))

    def _queue_commit(self, work: Work[T]) -> Steps[T]:
        commits: list[Request] = []
        yield from self._pipelines.verify_server(self._pipeline)
        result: T = yield self._pipelines.pool.run(lambda _: _on_commit(work(Mode.CALLER_TX), commits.append))
        for commit in commits:
            # EVAL, as the server may have forgotten the script by then. Its receipt makes a resent MULTI harmless.
            arguments = commit.arguments(key_prefix(self._pipelines.address), secrets.token_hex(8), 1, "checked")
            self._pipeline.execute_command("EVAL", commit.script.text, *arguments)
        return result


class HandlerPipeline:
    """The handler's commands and the step's completion are one MULTI, so it is `run` that commits."""

    is_open = True  # It runs no callbacks.

    def __init__(self, pipelines: Pipelines, pipeline: Any) -> None:
        pipelines.check(pipeline)
        self._pipelines, self._pipeline = pipelines, pipeline
        self._misused = False
        self._saved_methods = {name: vars(pipeline)[name] for name in _GUARDED if name in vars(pipeline)}

    def begin(self) -> Any:
        return self._pipelines.drive(self._begin())

    def run(self, work: Work[T]) -> Any:
        return self._pipelines.drive(self._run(work))

    def commit(self) -> Any:
        return self._pipelines.drive(self._end())

    rollback = commit

    def commit_with(self, last: object) -> Any:
        raise NotImplementedError("Redis has no checked writes: `run` is already one round trip with the commit")

    def interrupt(self) -> None:
        """It locks nothing."""

    def _begin(self) -> Steps[None]:
        pipeline = self._pipeline
        if _cluster_strategy(pipeline) or pipeline.watching:
            raise TransactionError(
                "a step cannot take over a cluster's pipeline, or one that is watching: leave out the source, "
                "and Towline provides one"
            )
        yield from self._pipelines.verify_server(pipeline)
        vars(pipeline).update(dict.fromkeys(_GUARDED, self._refuse))
        self._stack = pipeline.command_stack

    def _run(self, work: Work[T]) -> Steps[T]:
        pipeline = self._pipeline
        if self._misused or pipeline.command_stack is not self._stack:  # `reset()` gives it a new stack
            raise TransactionError(_REFUSED)
        commands: list[Command] = [("SCRIPT", "LOAD", script.script) for script in pipeline.scripts]
        encode = pipeline.connection_pool.get_encoder().encode
        commands += [_encoded(words, encode) for words, _ in self._stack]

        def with_commands(commit: Request) -> Request:
            return commit._replace(handler_commands=commands)

        result: T = yield self._pipelines.pool.run(lambda _: _on_commit(work(Mode.HANDLER_TX), with_commands))
        return result

    def _end(self) -> Steps[None]:
        attributes = vars(self._pipeline)
        for name in _GUARDED:
            attributes.pop(name, None)
        attributes.update(self._saved_methods, command_stack=[], scripts=set())
        yield from ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        self._misused = True  # A handler that catches this error must not commit what it meant to undo.
        raise TransactionError(_REFUSED)


class HandlerPool:
    """Pipelines for handlers. They only gather commands and never connect, so no handler waits for one."""

    def __init__(self, pipelines: Pipelines) -> None:
        library = require(pipelines.package, "redis")
        self._client = library.Redis(connection_pool=library.ConnectionPool(protocol=2))
        self.close = pipelines.pool.close

    def __call__(self) -> nullcontext[Any]:
        pipeline = self._client.pipeline()
        vars(pipeline).update(execute=_refuse_after_step, watch=_refuse_after_step, _from_towline=True)
        return nullcontext(pipeline)


def _refuse_after_step(*args: object, **kwargs: object) -> NoReturn:
    raise TransactionError("this pipeline belonged to a step's transaction, which has ended")
