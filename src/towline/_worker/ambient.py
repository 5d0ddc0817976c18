"""What a framework asks of every worker in this process, whoever made the worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from towline._client.client import Client
from towline._jobs.events import Listener
from towline._tasks.middleware import Hook, Middleware

#: Hooks that go around each attempt, outside its registry's middleware: for `async def` tasks, and for the others.
around: Final[dict[bool, list[Hook]]] = {True: [], False: []}
#: Middleware for every task, outside its registry's own.
middleware: Final[list[Middleware[Any]]] = []
#: Listeners for every worker.
listeners: Final[list[Listener]] = []
#: By a task's name, a listener for every worker that has that task. It hears all of the worker's events.
task_listeners: Final[dict[str, Listener]] = {}
#: Modules that a child process imports before any of the application's.
preload: Final[list[str]] = []
#: Gives the framework's client, for commands that were named no store.
client: Callable[[], Client] | None = None
#: Names the framework's transaction that the running `def` handler has opened by itself, if it is inside one.
open_block: Callable[[], str | None] | None = None
