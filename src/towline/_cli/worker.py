"""`towline worker`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Final

import click

from towline._cli import config, options

_FLAGS: Final = (
    "concurrency queues processes max_memory max_jobs scale_interval scale_down_after shutdown_timeout id lease "
    "poll_interval heartbeat_interval reap reap_interval notify log_format log_level health_port health_host"
)


@click.command()
@click.argument("targets", metavar="MODULE[:NAME]...", nargs=-1, required=True)
@click.option("--burst", is_flag=True, help="Stop once there is nothing left to run.")
@click.option("--reload", is_flag=True, help="Restart when a Python file changes, for development.")
@options.pass_settings(*_FLAGS.split())
def worker(settings: config.Settings, targets: tuple[str, ...], burst: bool, reload: bool) -> None:
    """Run the tasks of these modules.

    MODULE stands for all of its registries, and MODULE:NAME for one registry or Worker.
    """
    from towline._manager import health, logformat
    from towline._manager.manager import Manager, Policy
    from towline._manager.plan import build, new_meter, running
    from towline._manager.scaling import Range

    if burst and reload:
        raise click.UsageError("--reload waits for changes and --burst does not; choose one")
    plan, port = options.plan(settings, targets), settings["health_port"]
    plan.burst, plan.metrics = burst, port is not None and find_spec("prometheus_client") is not None
    if reload or settings["processes"] or plan.max_jobs or plan.max_memory:
        logformat.configure(plan.log_format, plan.log_level)
        size = settings["processes"] or Range(1, 1)
        policy = Policy(size, settings["scale_interval"], settings["scale_down_after"], reload)
        manager = Manager(plan, policy, new_meter(plan))
        with health.serving(settings["health_host"], port, manager.status, manager.metrics if plan.metrics else None):
            manager.run()
    else:
        alone, meter = build(plan)

        def status() -> health.Status:
            return alone._why_unhealthy(), {"running": running(alone)}

        with health.serving(settings["health_host"], port, status, meter.read if meter else None):
            alone.run(burst=burst)
