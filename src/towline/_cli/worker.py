"""`towline worker`."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Final

import click

from towline._cli import config, options
from towline._common.text import plural

if TYPE_CHECKING:
    from towline._manager.plan import Plan
    from towline._worker.worker import Worker

_FLAGS: Final = (
    "concurrency queues processes max_memory max_jobs scale_interval scale_down_after shutdown_timeout id lease "
    "poll_interval heartbeat_interval reap reap_interval prefetch notify log_format log_level health_port health_host"
)
#: Any of these settings calls for a manager.
_MANAGED: Final = ("processes", "max_jobs", "max_memory")
_DEAD_SHOWN: Final = 10


@click.command()
@click.argument("targets", metavar="MODULE[:NAME]...", nargs=-1, required=True)
@click.option("--burst", is_flag=True, help="Stop once there is nothing left to run.")
@click.option("--fail-on-dead", is_flag=True, help="With --burst, exit with 1 if a job died.")
@click.option("--reload", is_flag=True, help="Restart when a Python file changes, for development.")
@click.option("--no-manager", is_flag=True, help="Run one worker in this process, whatever the settings say.")
@options.pass_settings(*_FLAGS.split())
def worker(
    settings: config.Settings, targets: tuple[str, ...], burst: bool, fail_on_dead: bool, reload: bool, no_manager: bool
) -> None:
    """Run the tasks of these modules.

    MODULE stands for all of its registries, and MODULE:NAME for one registry or Worker.
    """
    from towline._worker import process_state

    if burst and reload:
        raise click.UsageError("--reload waits for changes and --burst does not; choose one")
    if fail_on_dead and not burst:
        raise click.UsageError("--fail-on-dead sets the exit status of a burst; add --burst")
    asked_by = ["--reload"] * reload + [settings.sources[key] for key in _MANAGED if settings[key]]
    if no_manager and (flag := next((each for each in asked_by if each.startswith("--")), None)):
        raise click.UsageError(f"{flag} needs a manager; leave out either it or --no-manager")
    hang_up = _HangUp()
    with process_state.handling(process_state.hang_up_if_fatal(), hang_up):
        plan = options.plan(settings, targets)
        plan.burst, plan.fail_on_dead = burst, fail_on_dead
        plan.metrics = settings["health_port"] is not None and find_spec("prometheus_client") is not None
        died = _manage(settings, plan, reload) if asked_by and not no_manager else _work(settings, plan, hang_up)
    if died:
        ids = ", ".join(map(str, sorted(died)[:_DEAD_SHOWN])) + ", ..." * (len(died) > _DEAD_SHOWN)
        raise click.ClickException(f"{plural(len(died), 'job')} died ({ids}); `towline show ID` says why")


class _HangUp:
    """SIGHUP drains a worker that has no manager, even if it comes while the application is being imported."""

    def __init__(self) -> None:
        self.received = False
        self.worker: Worker | None = None

    def __call__(self, *signal: object) -> None:
        self.received = True
        if self.worker:
            self.worker.stop()


def _manage(settings: config.Settings, plan: Plan, reload: bool) -> set[int]:
    """Like `_work`, it returns the ids of the jobs that died, if the plan asks for them."""
    from towline._manager import health, logformat
    from towline._manager.manager import Manager, Policy
    from towline._manager.plan import new_meter
    from towline._manager.scaling import Range

    logformat.configure(plan.log_format, plan.log_level)
    size = settings["processes"] or Range(1, 1)
    policy = Policy(size, settings["scale_interval"], settings["scale_down_after"], reload)
    manager = Manager(plan, policy, new_meter(plan))
    metrics = manager.metrics if plan.metrics else None
    with health.serving(settings["health_host"], settings["health_port"], manager.status, metrics):
        manager.run()
    return set(manager.died)


def _work(settings: config.Settings, plan: Plan, hang_up: _HangUp) -> set[int]:
    from towline._manager import health
    from towline._manager.plan import build, listen, on_death, running
    from towline._worker.processes import sources
    from towline._worker.processes.location import Location

    died: set[int] = set()
    sys.path[:] = Location.here().path  # so that a symlink which a deploy moves cannot lead it to other files
    click.get_current_context().call_on_close(lambda: sources.serve({}))
    alone, meter = build(plan)
    hang_up.worker = alone
    if plan.fail_on_dead:
        listen(alone, on_death(died.add))

    def status() -> health.Status:
        return alone._why_unhealthy(), {"running": running(alone)}

    if not hang_up.received:
        with health.serving(settings["health_host"], settings["health_port"], status, meter.read if meter else None):
            alone.run(burst=plan.burst)
    return died
