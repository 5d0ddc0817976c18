"""`app.control`. Nothing is broadcast: what the store knows is answered from there, and the rest is refused."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from celery.app.control import Control as BaseControl

from towline._common.errors import ConfigError
from towline._jobs.job import Job
from towline._jobs.stats import WorkerInfo
from towline.celery import _store
from towline.celery._access import Store


class Control(BaseControl):  # type: ignore[misc]
    def purge(self, connection: object = None) -> int:
        """Cancel the application's tasks that are waiting for a worker."""
        client = self.app.client
        return int(client.cancel([job for job in client.jobs(state="pending") if job.task in self.app.tasks]))

    discard_all = purge

    def broadcast(
        self,
        command: str,
        arguments: dict[str, Any] | None = None,
        destination: list[str] | None = None,
        reply: bool = False,
        callback: Callable[[object], object] | None = None,
        **_: object,
    ) -> list[dict[str, Any]] | None:
        answer = self._carry_out(command, arguments or {})
        if not reply:
            return None
        workers = [each for each in self.app.client.workers() if not destination or each.id in destination]
        replies = [{worker.id: answer(worker)} for worker in workers]
        if callback:
            for each in replies:
                callback(each)
        return replies

    def _carry_out(self, command: str, arguments: dict[str, Any]) -> Callable[[WorkerInfo], object]:
        """Returns what each worker would reply."""
        match command:
            case "revoke":
                self._revoke(list(map(str, _listed(arguments["task_id"]))), bool(arguments.get("terminate")))
                return lambda _: {"ok": f"tasks {arguments['task_id']} flagged as revoked"}
            case "revoke_by_stamped_headers" if not arguments.get("terminate"):
                self._revoke(stamp_ids(arguments["headers"]), False)
                return lambda _: {"ok": f"headers {arguments['headers']} flagged as revoked, but not terminated"}
            case "ping":
                return lambda _: {"ok": "pong"}
            case "registered":
                return lambda worker: sorted(name for name in worker.tasks if not name.startswith("celery."))
            case "stats":
                return lambda worker: {"pid": worker.pid, "pool": {"max-concurrency": worker.concurrency}}
            case "active":
                running = list(self.app.client.jobs(state="running"))
                return lambda worker: [_info(job) for job in running if job.worker == worker.id]
            case "reserved" | "scheduled":  # no worker holds a job that has not started
                return lambda _: []
        what = f"{command} with terminate" if arguments.get("terminate") else command
        raise ConfigError(
            f"Towline's workers do not take the remote command {what}; "
            "use `towline cancel`, `pause` or `override`, or the dashboard"
        )

    def _revoke(self, ids: list[str], terminate: bool) -> None:
        store: Store = self.app._towline
        if run := store.run:  # Celery fails the members of a chord's body and then revokes them; they stay failed
            ids = [each for each in ids if not (each in run.writes.states and run.writes.states[each].ready)]
        store.write(_store.revoke, ids, terminate, store.lifetime)


def stamp_ids(stamps: Mapping[str, object]) -> list[str]:
    """Each value of each stamp, written so that it can be revoked as an id is."""
    return [f"\0{name}={value!r}" for name, values in stamps.items() for value in _listed(values)]


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple | set) else [value]


def _info(job: Job) -> dict[str, Any]:
    return {
        "id": job.key,
        "name": job.task,
        "type": job.task,
        "args": job.args.get("args", []),
        "kwargs": job.args.get("kwargs", job.args),
        "hostname": job.worker,
        "time_start": job.started_at and job.started_at.timestamp(),
        "delivery_info": {"routing_key": job.queue},
    }
