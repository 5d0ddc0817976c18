"""Deterministic kinds of work, for rehearsing a deployment without writing a task.

`towline worker towline.catalog` runs them and `towline load` enqueues them. Each kind fixes a duration, an outcome
and how often it is tried, so the same call always leaves the same history.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Final

from towline._common.errors import Cancel, ConfigError, Fatal
from towline._common.text import suggest
from towline._jobs.states import State
from towline._tasks.call import Call, call
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry
from towline._worker.context import AsyncContext, Context

__all__ = ["KINDS", "Kind", "mix", "tasks"]

_ONCE: Final = Retry(max_attempts=1)
_THRICE: Final = Retry(max_attempts=3, max_crashes=3, delay=0.1, jitter=0)
_LARGE: Final = 256 * 1024
_MEGABYTE: Final = 2**20
_PARTS: Final = 5

#: The tasks behind every kind, for a worker to run.
tasks = Registry("catalog", retry=_ONCE, keep=3600)


async def _sleep(seed: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return seed


_fast = tasks.task(name="catalog.fast")(_sleep)
_part = tasks.task(name="catalog.part")(_sleep)


@tasks.task(name="catalog.normal")
def _normal(ctx: Context, seed: int, seconds: float) -> int:
    ctx.signal.wait(seconds)
    return seed


@tasks.task(name="catalog.slow")
async def _slow(ctx: AsyncContext, seed: int, seconds: float) -> int:
    await _advance(ctx, seconds, 10, 10)
    return seed


@tasks.task(name="catalog.fail_at_once")
async def _fail_at_once(seed: int, seconds: float) -> None:
    raise Fatal(f"order {seed} does not exist")


@tasks.task(name="catalog.fail_after_progress")
async def _fail_after_progress(ctx: AsyncContext, seed: int, seconds: float) -> None:
    await _advance(ctx, seconds, 6, 10)
    raise ValueError(f"row 7 of import {seed} is malformed")


@tasks.task(name="catalog.fail_once", retry=_THRICE)
async def _fail_once(ctx: AsyncContext, seed: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    if ctx.attempt == 1:
        raise ConnectionResetError("the other end hung up")
    return seed


@tasks.task(name="catalog.fail_always", retry=_THRICE)
async def _fail_always(seed: int, seconds: float) -> None:
    await asyncio.sleep(seconds)
    raise ConnectionRefusedError("the other end is down")


@tasks.task(name="catalog.timeout", timeout=0.25)
async def _timeout(seed: int, seconds: float) -> None:
    await asyncio.Event().wait()


@tasks.task(name="catalog.cancel")
async def _cancel(seed: int, seconds: float) -> None:
    await asyncio.sleep(seconds)
    raise Cancel(f"order {seed} was withdrawn")


@tasks.task(name="catalog.cpu", process=True)
def _cpu(seed: int, seconds: float) -> int:
    # A count of rounds and not a deadline, so that the output does not depend on the machine.
    for _ in range(int(seconds * 10_000_000)):
        seed = (seed * 48271 + 1) % 2147483647
    return seed


@tasks.task(name="catalog.memory")
async def _memory(seed: int, seconds: float) -> int:
    held = b"x" * (32 * _MEGABYTE)
    await asyncio.sleep(seconds)
    return len(held)


@tasks.task(name="catalog.io")
def _io(seed: int, seconds: float) -> str:
    block = random.Random(seed).randbytes(_MEGABYTE // 16)
    with tempfile.TemporaryFile() as file:
        for _ in range(1 + int(seconds * 500)):
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


async def _measure(payload: str) -> int:
    return len(payload)


async def _produce(seed: int, size: int) -> str:
    return _text(seed, size)


_small_payload = tasks.task(name="catalog.small_payload")(_measure)
_large_payload = tasks.task(name="catalog.large_payload")(_measure)
_invalid_payload = tasks.task(name="catalog.invalid_payload")(_measure)
_small_output = tasks.task(name="catalog.small_output")(_produce)
_large_output = tasks.task(name="catalog.large_output")(_produce)


@tasks.task(name="catalog.invalid_output")
async def _invalid_output(seed: int, seconds: float) -> float:
    return float("nan")


@tasks.task(name="catalog.crash", process=True, retry=_THRICE)
def _crash(ctx: Context, seed: int, seconds: float) -> None:
    if not ctx._attempt.host.in_child:  # a sandbox runs it in place, where the test itself would end
        raise Fatal("this kind ends its process, so it needs a real worker")
    os._exit(70)


@tasks.task(name="catalog.chain")
async def _chain(ctx: AsyncContext, seed: int, seconds: float) -> int | Call[int]:
    await asyncio.sleep(seconds / 3)
    following: Call[int] = call("catalog.chain", {"seed": seed + 1, "seconds": seconds})
    return following if ctx.step < 3 else seed


@tasks.task(name="catalog.fan_in")
async def _fan_in(ctx: AsyncContext) -> int:
    return sum(await ctx.outputs(_part))


async def _advance(ctx: AsyncContext, seconds: float, done: int, total: int) -> None:
    for number in range(1, done + 1):
        await asyncio.sleep(seconds / done)
        ctx.progress(number, total, f"batch {number}")


def _text(seed: int, size: int) -> str:
    return random.Random(seed).randbytes(size // 2).hex()


def _mistyped(seed: int, seconds: float) -> Call[int]:
    return call(_invalid_payload.name, {"payload": seed})  # by name, since `bind` would refuse a number


def _gathered(seed: int, seconds: float) -> Call[int]:
    return _fan_in.bind().after(*(_part.bind(seed + number, seconds) for number in range(_PARTS)))


@dataclass(frozen=True)
class Kind:
    """One kind of work, and how its job ends: in `state`, on attempt `attempts` of step `steps`, with `error`."""

    name: str
    _make: Callable[[int, float], Call[Any]] = field(repr=False)
    seconds: float = 0
    state: State = State.COMPLETED
    error: str | None = None
    attempts: int = 1
    steps: int = 1
    #: Its share of a mix.
    weight: int = 1

    def call(self, seed: int = 0, scale: float = 1) -> Call[Any]:
        """A call of this kind, with its duration multiplied by `scale`."""
        if not 0 <= scale < float("inf"):
            raise ConfigError(f"the time scale must be a number from 0 up, not {scale!r}")
        return self._make(seed, self.seconds * scale)


_DEAD: Final = State.DEAD

#: Every kind, by name.
KINDS: Final[Mapping[str, Kind]] = MappingProxyType(
    {
        kind.name: kind
        for kind in (
            Kind("fast", _fast.bind, 0.05, weight=40),
            Kind("normal", _normal.bind, 1, weight=20),
            Kind("slow", _slow.bind, 10, weight=2),
            Kind("fail_at_once", _fail_at_once.bind, 0, _DEAD, "Fatal"),
            Kind("fail_after_progress", _fail_after_progress.bind, 2, _DEAD, "ValueError"),
            Kind("fail_once", _fail_once.bind, 0.2, attempts=2, weight=5),
            Kind("fail_always", _fail_always.bind, 0.2, _DEAD, "ConnectionRefusedError", attempts=3),
            Kind("timeout", _timeout.bind, 0.25, _DEAD, "TimeoutError"),
            Kind("cancel", _cancel.bind, 0.2, State.CANCELLED, "Cancel"),
            Kind("cpu", _cpu.bind, 0.5, weight=2),
            Kind("memory", _memory.bind, 1),
            Kind("io", _io.bind, 0.2, weight=2),
            Kind("small_payload", lambda seed, _: _small_payload.bind(_text(seed, 16)), weight=5),
            Kind("large_payload", lambda seed, _: _large_payload.bind(_text(seed, _LARGE))),
            Kind("invalid_payload", _mistyped, 0, _DEAD, "InvalidJob"),
            Kind("small_output", lambda seed, _: _small_output.bind(seed, 16), weight=5),
            Kind("large_output", lambda seed, _: _large_output.bind(seed, _LARGE)),
            Kind("invalid_output", _invalid_output.bind, 0, _DEAD, "InvalidJob"),
            Kind("crash", _crash.bind, 0, _DEAD, "ProcessDied", attempts=3),
            Kind("chain", _chain.bind, 0.6, steps=3, weight=5),
            Kind("fan_in", _gathered, 0.5, weight=2),
        )
    }
)


def mix(seed: int = 0, scale: float = 1, kinds: Iterable[str] | None = None) -> Iterator[tuple[Kind, Call[Any]]]:
    """An endless, weighted mix of these kinds, or of all. The same seed gives the same calls."""
    names = list(dict.fromkeys(kinds or KINDS))
    for name in names:
        if name not in KINDS:
            raise ConfigError(f"the catalog has no kind {name!r}.{suggest(name, KINDS)}")
    chosen, dice = [KINDS[name] for name in names], random.Random(seed)
    weights = [kind.weight for kind in chosen]

    def draw() -> Iterator[tuple[Kind, Call[Any]]]:
        while True:
            (kind,) = dice.choices(chosen, weights)
            yield kind, kind.call(dice.randrange(1_000_000), scale)

    return draw()
