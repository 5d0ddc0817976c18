"""`ctx.sleep` and `ctx.receive`, and what all waits share."""

from __future__ import annotations

from datetime import datetime
from typing import Any, TypeVar

from towline._common import clock
from towline._common.errors import InvalidJob
from towline._common.text import brief, scrub
from towline._db.runner import Steps
from towline._jobs.checkpoint import Checkpoint, Key, Parking
from towline._ops.durable import checkpoints, messages
from towline._ops.transactions import transact
from towline._store.values import JournalEntry, JournalWrite
from towline._tasks.topic import Topic
from towline._worker.durable.state import Durable

T = TypeVar("T")


def alone(durable: Durable, key: Key, wait: Steps[T]) -> Steps[T]:
    """Run a wait. A job parks for one thing, so there is one at a time."""
    durable.awaited(key)
    if durable.waiting:
        raise durable.mistake(
            InvalidJob(
                f"{key} and {durable.waiting} wait at once; wait for one after the other, or use ctx.gather for "
                "several children and ctx.receive(timeout=...) for a message or a time"
            )
        )
    durable.waiting = key
    try:
        return (yield from wait)
    except BaseException as error:
        durable.fail(error)
        raise
    finally:
        durable.waiting = None


def sleep(durable: Durable, when: clock.Duration | datetime, name: str | None) -> Steps[None]:
    try:
        until = clock.instant(when, "sleep's time") if isinstance(when, datetime) else _after(durable, when, "sleep")
    except InvalidJob as error:
        raise durable.mistake(error) from None
    key = durable.identify("sleep", "sleep" if name is None else name)
    return alone(durable, key, _sleep(durable, key, until))


def _sleep(durable: Durable, key: Key, until: int) -> Steps[None]:
    """Its checkpoint is never closed, since the clock says whether it is over."""
    now, saved = durable.attempt.now(), durable.find(key)
    checkpoint = saved or Checkpoint(durable.stamp(), until=until)
    assert checkpoint.until is not None
    if now < checkpoint.until:
        yield from durable.park(Parking(key, None if saved else checkpoint, checkpoint.until))
    if not saved:
        yield from durable.save(JournalWrite([checkpoints.entry(durable.claim, key, checkpoint)]))
        yield from durable.after_new_checkpoint()


def receive(durable: Durable, topic: Topic[T], timeout: clock.Duration | None, name: str | None) -> Steps[T | None]:
    try:
        if not isinstance(topic, Topic):
            raise InvalidJob(f"ctx.receive needs a towline.Topic, which gives the message its type, not {brief(topic)}")
        until = clock.FOREVER if timeout is None else _after(durable, timeout, "timeout")
    except InvalidJob as error:
        raise durable.mistake(error) from None
    key = durable.identify("receive", topic.name if name is None else name)
    return alone(durable, key, _receive(durable, key, topic, until))


def _receive(durable: Durable, key: Key, topic: Topic[T], until: int) -> Steps[T | None]:
    now, saved = durable.attempt.now(), durable.find(key)
    if saved and not saved.open:
        return None if saved.value is None else durable.decoded(topic._decode, saved.value)
    until = (saved and saved.until) or until
    # The clock is read before the inbox, so a timeout wins only if no message had come by then.
    while stored := (yield from _oldest(durable, topic.name)):
        text, taken = messages.decode(stored.value).value, (messages.UNREAD, topic.name, stored.seq + 1)
        durable.next_message[topic.name] = stored.seq + 1
        try:
            value = topic._decode(text)
        except InvalidJob as error:
            yield from durable.save(JournalWrite([messages.set_aside(stored, scrub(str(error), 2000))], taken))
        else:
            yield from _end(durable, key, Checkpoint(durable.stamp(), value=text, source=topic.name), taken)
            return value
    if now < until:
        new = None if saved else Checkpoint(durable.stamp(), open=True, source=topic.name, until=until)
        yield from durable.park(Parking(key, new, until, topic.name, durable.extra.messages))
    yield from _end(durable, key, Checkpoint(durable.stamp(), source=topic.name), None)
    return None


def _oldest(durable: Durable, topic: str) -> Steps[JournalEntry | None]:
    if first := durable.first_message.pop(topic, None):
        return first
    start = durable.next_message.get(topic, 0)
    return (
        yield from durable.run(transact(durable.attempt.host.store, messages.oldest, durable.claim.id, topic, start))
    )


def _end(durable: Durable, key: Key, checkpoint: Checkpoint, taken: tuple[str, str, int] | None) -> Steps[None]:
    yield from durable.save(JournalWrite([checkpoints.entry(durable.claim, key, checkpoint)], taken))
    yield from durable.after_new_checkpoint()


def _after(durable: Durable, duration: Any, what: str) -> int:
    return min(durable.attempt.now() + clock.micros(clock.seconds(duration, what, error=InvalidJob)), clock.FOREVER)
