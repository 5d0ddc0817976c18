"""Redis's transactions are pipelines: a caller's, which we add an enqueue to, and a handler's, which we run.

Either way the operation reads on a connection of ours, and only its commit goes into the MULTI.
"""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Callable
from typing import Any, Final, NoReturn, TypeVar

from towline._common.errors import TransactionError
from towline._db.address import Address
from towline._db.contract import Mode, Op, Work
from towline._db.extras import require
from towline._db.runner import adrive, drive
from towline._store.redis.session import Request, Script, arguments, prefix
from towline._store.redis.wire import Command

T = TypeVar("T")

Run = Callable[[Work[Any]], Any]

_GET: Final = Script(b"#!lua flags=no-writes\nreturn redis.call('GET', ARGV[5])")
_GUARDED: Final = ("execute", "watch", "discard")
#: They would change a connection that later steps commit on, or end the MULTI early.
_STATEFUL: Final = frozenset(
    "AUTH CLIENT DISCARD EXEC HELLO MONITOR PSUBSCRIBE QUIT RESET SELECT SSUBSCRIBE SUBSCRIBE".split()  # noqa: SIM905
)
_REFUSED: Final = (
    "a handler must not execute, watch or reset its step's pipeline: return to run its commands with the step's "
    "completion, or raise to drop them"
)
_ENDED: Final = "this pipeline belonged to a step's transaction, which has ended"


def relay(op: Op[T], send: Callable[[Request], Op[Any]]) -> Op[T]:
    """Run an operation, passing each of its requests through `send`."""
    resume: Callable[[Any], Any] = op.send
    reply: Any = None
    while True:
        try:
            request = resume(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, reply = op.send, (yield from send(request))
        except Exception as error:
            resume, reply = op.throw, error


def seal(pipeline: Any) -> Any:
    """Make a pipeline of ours unable to reach a server by itself, also once its step is over."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise TransactionError(_ENDED)

    vars(pipeline).update(execute=refuse, watch=refuse, _towline_lent=True)
    return pipeline


class Pipelines:
    """Tells which pipelines can be atomic with one store."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._trusted: weakref.WeakSet[Any] = weakref.WeakSet()

    def check(self, pipeline: Any, *, is_async: bool) -> None:
        cls = type(pipeline)
        name = f"{cls.__module__}.{cls.__qualname__}"
        ours = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "redis"]
        if not ours:
            raise TransactionError(
                f"{name} cannot commit together with jobs that are kept in Redis: pass a redis-py pipeline, enqueue "
                "after your commit, or keep the jobs in that database"
            )
        if not ours[0].__name__.endswith("Pipeline"):
            raise TransactionError(f"{name} runs each command at once: pass its pipeline(transaction=True)")
        if (".asyncio." in ours[0].__module__) != is_async:
            raise TransactionError(
                f"{name} blocks: use it with Client, or in a plain `def` task"
                if is_async
                else f"{name} is asynchronous: use it with AsyncClient, or in an `async def` task"
            )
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

    def verify(self, pipeline: Any, run: Run, *, is_async: bool) -> Op[None]:
        """Ask, once for each of the caller's pools, whether it leads to the server and database that we use."""
        if "_towline_lent" in vars(pipeline):
            return
        key, cluster = f"{prefix(self.address)}record:schema:installation", _cluster_strategy(pipeline)
        pool = (
            (pipeline.cluster_client if is_async else pipeline.nodes_manager) if cluster else pipeline.connection_pool
        )
        if pool in self._trusted:
            return
        if cluster:
            client = pool if is_async else pipeline.get_redis_connection(pipeline.get_node_from_key(key))
            theirs = yield client.get(key)
        elif pipeline.watching:  # it may hold the pool's only connection
            theirs = yield pipeline.immediate_execute_command("GET", key)
        else:
            library = require("redis.asyncio" if is_async else "redis", "redis")
            theirs = yield library.Redis(connection_pool=pool).get(key)
        ours = yield run(lambda _: _get(key))
        if ours != (theirs.encode() if isinstance(theirs, str) else theirs):
            raise TransactionError(
                f"this pipeline leads to another Redis server or database than {self.address}, "
                "so it cannot be atomic with the jobs there"
            )
        if ours:
            self._trusted.add(pool)


def _get(key: str) -> Op[Any]:
    return (yield Request(_GET, "", key.encode()))


def _encoded(words: Command, encode: Callable[[Any], Any]) -> Command:
    """Before anything is sent, so that a handler's mistake is never taken for the connection's."""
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


class _Use:
    """Its generators yield what the pipeline's and the pool's methods return, and are sent the (awaited) result."""

    is_async = False

    def __init__(self, pipelines: Pipelines, pipeline: Any, run: Run) -> None:
        pipelines.check(pipeline, is_async=self.is_async)
        self._pipelines, self._pipeline, self._run = pipelines, pipeline, run


class _Borrowing(_Use):
    """A caller's pipeline: the operation's commit is queued on it, and the caller executes it."""

    def after_commit(self, callback: Callable[[], None]) -> bool:
        return False

    def _add(self, work: Work[T]) -> Op[T]:
        commits: list[Request] = []

        def send(request: Request) -> Op[Any]:
            return (yield request) if request.watch is None else commits.append(request)

        yield from self._pipelines.verify(self._pipeline, self._run, is_async=self.is_async)
        result: T = yield self._run(lambda _: relay(work(Mode.CALLER_TX), send))
        for commit in commits:
            # The whole script, which no restart can have flushed, with a name that makes a resent MULTI harmless.
            rest = arguments(self._pipelines.address, commit, secrets.token_hex(8), 1)
            self._pipeline.execute_command("EVAL", commit.script.text, *rest, "checked")
        return result


class PipelineLink(_Borrowing):
    def run(self, work: Work[T]) -> T:
        return drive(self._add(work))


class AsyncPipelineLink(_Borrowing):
    is_async = True

    async def run(self, work: Work[T]) -> T:
        return await adrive(self._add(work))


class _Stepping(_Use):
    """The fence and the handler's commands are one MULTI, so `run` is what commits."""

    def __init__(self, pipelines: Pipelines, pipeline: Any, run: Run) -> None:
        super().__init__(pipelines, pipeline, run)
        self._doomed = False
        self._own_methods = {name: vars(pipeline)[name] for name in _GUARDED if name in vars(pipeline)}

    def _begin(self) -> Op[None]:
        pipeline = self._pipeline
        if _cluster_strategy(pipeline) or pipeline.watching:
            raise TransactionError(
                "a step cannot take over a cluster's pipeline, or one that is watching: leave out the source, "
                "and Towline lends one"
            )
        yield from self._pipelines.verify(pipeline, self._run, is_async=self.is_async)
        vars(pipeline).update(dict.fromkeys(_GUARDED, self._refuse))
        self._stack = pipeline.command_stack

    def _fence(self, work: Work[T]) -> Op[T]:
        pipeline = self._pipeline
        if self._doomed or pipeline.command_stack is not self._stack:  # a reset gives it a new one
            raise TransactionError(_REFUSED)
        commands: list[Command] = [("SCRIPT", "LOAD", script.script) for script in pipeline.scripts]
        encode = pipeline.connection_pool.get_encoder().encode
        commands += [_encoded(words, encode) for words, _ in self._stack]

        def send(request: Request) -> Op[Any]:
            return (yield request if request.watch is None else request._replace(beside=commands))

        result: T = yield self._run(lambda _: relay(work(Mode.HANDLER_TX), send))
        return result

    def _end(self) -> None:
        attributes = vars(self._pipeline)
        for name in _GUARDED:
            attributes.pop(name, None)
        attributes.update(self._own_methods, command_stack=[], scripts=set())

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        self._doomed = True  # a handler that swallows this must not commit what it meant to undo
        raise TransactionError(_REFUSED)


class Step(_Stepping):
    def begin(self) -> None:
        drive(self._begin())

    def run(self, work: Work[T]) -> T:
        return drive(self._fence(work))

    def commit(self) -> None:
        self._end()

    def rollback(self) -> None:
        self._end()

    def interrupt(self) -> None:
        """It locks nothing."""


class AsyncStep(_Stepping):
    is_async = True

    async def begin(self) -> None:
        await adrive(self._begin())

    async def run(self, work: Work[T]) -> T:
        return await adrive(self._fence(work))

    async def commit(self) -> None:
        self._end()

    async def rollback(self) -> None:
        self._end()
