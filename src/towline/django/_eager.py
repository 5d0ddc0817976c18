"""TOWLINE["EAGER"] where there is no sandbox: under `runserver`, in a shell, or in a plain TestCase."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from towline._db.contract import Op
from towline._worker import logs
from towline.django import _cleanup, _discovery, _settings
from towline.django._client import core
from towline.django._sandbox import DjangoSandbox, SharedBackend
from towline.testing._sandbox import performed


def run_due_jobs(caller_tx: Any, is_async: bool) -> Op[None]:
    if not (_cleanup.borrowed.get() or logs.current.get()):  # what a handler enqueues is for its own worker to find
        # A test wants a handler's exception. A site should carry on, as it would with a worker.
        yield performed(lambda: _OnTheRealStore().drain(raise_errors=_settings.under_test()))


class _OnTheRealStore(DjangoSandbox):
    """Only a sandbox's worker. It is never entered, so it redirects no client and the clock is the real one."""

    _ticks_schedules = False  # or an enqueue would run whichever of them happened to be due

    def __init__(self) -> None:
        super().__init__(*_discovery.registries())
        self._eager = True
        self._backend = SharedBackend(_settings.address(), False)
        self._config = replace(self._config, id="eager", listeners=(*core.listeners, *self._config.listeners))
