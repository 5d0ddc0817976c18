"""An application's tasks and its store, for the commands that need both and run no worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from towline._cli import options
from towline._cli.config import Settings
from towline._client.client import Client

if TYPE_CHECKING:
    from towline._worker.config import Config
    from towline._worker.handlers import Handler


@contextmanager
def load(settings: Settings, targets: Sequence[str]) -> Iterator[tuple[Client, Config, dict[str, Handler]]]:
    """A client on the store that `towline worker` would use, that worker's settings, and its handlers by name."""
    from towline._manager.plan import assemble
    from towline._worker.handlers import handlers

    given = options.application_client(settings)
    config = assemble(options.plan(settings, targets), given)._config
    table = handlers(config.registries, config.task_defaults, config.require_middleware)
    client, core = Client(), config.client
    client._core = core.with_settings(core.notify, core.max_payload) if core.is_async else core
    client._core.is_async = False  # the application may have given its Worker an AsyncClient
    with nullcontext() if given else client:
        yield options.existing(client), config, table
