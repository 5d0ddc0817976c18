"""Whether a worker can do work, and stopping the attempts that it can no longer vouch for."""

from __future__ import annotations

import time
from typing import Final

from towline._common.text import plural
from towline._worker.attempt import Attempt
from towline._worker.config import Config
from towline._worker.dispatcher import Dispatcher
from towline._worker.heartbeat import Heartbeat
from towline._worker.pacing import Kind

#: Requests without which jobs do not start, each with what it does.
_ESSENTIAL: Final[dict[Kind, str]] = {
    "claim": "claim jobs",
    "admit": "start jobs under limits and rates",
    "promote": "start jobs that have come due",
}
_FAILURES_IN_A_ROW: Final = 3


class Health:
    def __init__(self, config: Config, dispatcher: Dispatcher, heartbeat: Heartbeat) -> None:
        #: Why it is not running, while that is so.
        self.starting: str | None = "it is starting"
        self._config, self._dispatcher, self._heartbeat = config, dispatcher, heartbeat
        #: Since when each attempt has been seen committing.
        self._committing: dict[Attempt, float] = {}

    @property
    def cut_off(self) -> bool:
        return not self._dispatcher.pacing.connected or bool(self._heartbeat.cut_off)

    def problem(self) -> str | None:
        """Why it cannot do work, or None if it can. From any thread."""
        dispatcher, heartbeat, config = self._dispatcher, self._heartbeat, self._config
        if self.starting:
            return self.starting
        if self.cut_off:
            error = heartbeat.error if dispatcher.pacing.connected else dispatcher.last_error
            return f"the store is failing: {error or 'it does not answer'}"
        if heartbeat.loop_blocked > max(heartbeat.interval, 1):
            return f"its event loop has been blocked for {heartbeat.loop_blocked:.0f} s"
        if len(dispatcher.slots.abandoned) >= config.concurrency:
            return (
                f"handlers that ignored an abort hold all of its {plural(config.concurrency, 'slot')}; "
                "have them check ctx.signal, or give their tasks process=True"
            )
        if (processes := dispatcher.slots.processes) and (why := processes.problem):
            return why
        if (since := dispatcher.contended_since) and time.monotonic() - since > 3 * config.timings.request_timeout:
            return f"another transaction has kept it from claiming jobs for {time.monotonic() - since:.0f} s"
        for kind, purpose in _ESSENTIAL.items():
            if dispatcher.pacing.failures.get(kind, 0) >= _FAILURES_IN_A_ROW:
                return f"it keeps failing to {purpose}: {dispatcher.last_error}"
        return None

    async def watch(self) -> float:
        """A chore on the worker's loop, which also shows the heartbeat that the loop is turning."""
        heartbeat, slots, leases = self._heartbeat, self._dispatcher.slots, self._config.timings.leases_without_store
        # After a freeze, a beat that was on its way looks overdue before it has had the chance to come back.
        cut_off = 0 if heartbeat.loop_blocked > heartbeat.tick else heartbeat.cut_off
        now = heartbeat.loop_seen = time.monotonic()
        self._dispatcher.announcer.check_log_level()
        # A handler's own connection may go silent while ours are fine.
        self._committing = {a: self._committing.get(a, now) for a in slots.running if a.control.phase == "committing"}
        for attempt, since in self._committing.items():
            if now - since > attempt.handler.settings.lease * leases:
                slots.abort(attempt, "error")
        for attempt in list(slots.running) if cut_off else ():
            settings = attempt.handler.settings
            # One tick early, so that it has been told by the time that another worker could take its place.
            if min(cut_off, now - attempt.began) + heartbeat.tick > settings.lease * (1 if settings.limit else leases):
                slots.abort(attempt, "error")
        return heartbeat.tick
