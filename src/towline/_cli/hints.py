"""Why a filter may have matched nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from towline._cli import output
from towline._client.client import Client
from towline._common.text import suggest
from towline._ops import fleet


def mistyped(client: Client, match: Mapping[str, Any]) -> None:
    """Say so if a filter names a task or a queue that the store has never heard of."""
    if "contains" in match:
        output.say("--contains looks at JSON as it is stored. To match text as it is printed, use --search.", err=True)
    tasks = [match[name] for name in ("task", "origin") if name in match]
    known = set(client._read(fleet.definitions)) if tasks else set()
    if known.issuperset(tasks) and "queue" not in match:
        return  # which spares a count of every job
    stats = client.stats()
    known.update(stats.tasks)
    for task in tasks:
        if task not in known:
            # The usual slip is to leave out the registry's name, which may be most of the task's.
            hint = suggest(task, known)
            if whole := sorted(name for name in known if name.endswith(f".{task}")):
                hint = f" Did you mean {whole[0]!r}?"
            output.say(f"No job or worker has the task {task!r}.{hint}", err=True)
    if "queue" in match and match["queue"] not in stats.queues:
        output.say(f"No job is in the queue {match['queue']!r}.{suggest(match['queue'], stats.queues)}", err=True)
