"""Every private name of Celery's that this package uses. A test fails, naming it, when one of them moves."""

from __future__ import annotations

from typing import Any

from celery import _state, signals
from celery.backends.base import BaseBackend


class ResultBackend(BaseBackend):  # type: ignore[misc]
    """Celery's base class, with plain names for the private methods that a result backend must fill in."""

    def _store_result(
        self, task_id: str, result: object, state: str, traceback: str | None = None, request: Any = None, **_: object
    ) -> None:
        meta = self._get_result_meta(result=result, state=state, traceback=traceback, request=request)
        self.put_task(str(task_id), meta | {"task_id": str(task_id)})

    def _get_task_meta_for(self, task_id: str) -> Any:
        return self.read_tasks([task_id])[task_id]

    def _forget(self, task_id: str) -> None:
        self.drop_task(str(task_id))

    def _save_group(self, group_id: str, result: Any) -> Any:
        self.put_group(group_id, result)
        return result

    def _restore_group(self, group_id: str) -> Any:
        return self.read_group(group_id)

    def _delete_group(self, group_id: str) -> None:
        self.drop_group(group_id)

    def finish_waiting(self, result: Any, meta: dict[str, Any]) -> None:
        result._maybe_set_cache(meta)


def known_task(app: Any, name: str) -> Any:
    """The task of that name, or None. Unlike `app.tasks`, this does not finalize the application."""
    return app._tasks.get(name)


def forbid_waiting_for_results() -> None:
    """Make `result.get()` raise in this process, as it does in one of Celery's pool."""
    _state._set_task_join_will_block(True)


def leave_django_connections_open(app: Any) -> None:
    """Celery closes them as each task returns, which would roll back a transaction that commits with the job."""
    for fixup in app._fixups:
        if hasattr(type(fixup), "worker_fixup"):
            fixup.worker_fixup.install = lambda: None
            signals.task_postrun.connect(_close_caches)


def _close_caches(**_: object) -> None:
    from django.core.cache import close_caches

    close_caches()
