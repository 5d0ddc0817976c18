"""For `towline check`: what a durable function has saved or been sent, and would now fail to decode."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from towline._client.client import Client
from towline._client.reading import output_of
from towline._common.errors import InvalidJob
from towline._jobs import extra
from towline._jobs.checkpoint import Checkpoint, ChildResult, Key
from towline._jobs.row import Row
from towline._ops.durable import checkpoints, child_results, messages
from towline._tasks import topic
from towline._tasks.returns import Returns
from towline._tasks.task import Task


def problems(client: Client, row: Row, tasks: Mapping[str, Task[..., Any]]) -> Iterator[tuple[str, str, str]]:
    """Each as its kind, where its type comes from, and a message. A type that is not in this code is passed over."""
    found = extra.read(row.extra, row.step)
    saved = client._read(checkpoints.read, row.id, row.step) if found.checkpoints else {}
    for key, checkpoint in checkpoints.calls(saved):
        try:
            if key.kind == "once" and checkpoint.value and (returns := Returns.at(checkpoint.source or "")):
                returns.decode(checkpoint.value, f"the result of {key}")
            elif key.kind == "receive" and checkpoint.value:
                _decode_message(checkpoint.source or "", checkpoint.value)
            for result in _results(client, saved, key, checkpoint):
                if not result.failed:
                    output_of(result, tasks.get(result.task))
        except InvalidJob as error:
            yield (
                "bad_checkpoint",
                checkpoint.source or key.kind,
                str(error) if key.kind == "once" else f"in {key}, {error}",
            )
    for entry in client._read(lambda db: db.journal(row.id, messages.UNREAD)) if found.messages else ():
        try:
            _decode_message(entry.name, messages.decode(entry.value).value)
        except InvalidJob as error:
            yield "bad_message", entry.name, str(error)


def _results(client: Client, saved: dict[Key, str], key: Key, checkpoint: Checkpoint) -> Iterator[ChildResult]:
    """Until a wait is over, its results are in the children that have finished."""
    yield from checkpoints.results(saved, key, checkpoint)
    left = list(dict.fromkeys(checkpoint.children)) if checkpoint.open else []
    while left:
        page = client._read(child_results.read, left[: child_results.PAGE])
        yield from filter(None, page.values())
        del left[: len(page)]


def _decode_message(name: str, text: str) -> None:
    """Several topics may have one name. It raises only if the message fits none of them."""
    errors = []
    for each in [each for each in topic.DEFINED if each.name == name]:
        try:
            each._decode(text)
        except InvalidJob as error:
            errors.append(error)
        else:
            return
    if errors:
        raise errors[0]
