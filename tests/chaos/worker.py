"""A worker process: `python -m tests.chaos.worker NAME`."""

import sys

import towline
from tests.chaos import journal, member, races, slow_tasks, tasks


def count_prefetched():
    """Only so that a run can say how much use it made of `prefetch`."""
    from towline._worker.prefetch import Prefetch

    def add(self, claims, *args, **options):
        if claims:
            journal.note("prefetched", count=len(claims))
        original(self, claims, *args, **options)

    original, Prefetch.add = Prefetch.add, add


def main(name):
    settings = member.set_up(name)
    registries = [tasks.tasks, races.tasks, slow_tasks.tasks]
    options = {"concurrency": 12, "poll_interval": 1, "reap_interval": 0.5, "shutdown_timeout": 2, "lease": tasks.LEASE}
    if not settings["released"]:
        from tests.chaos import new_tasks

        registries.append(new_tasks.tasks)
        options["prefetch"] = settings["prefetch"]
        count_prefetched()
    if settings["celery"]:
        from tests.chaos import canvas

        registries.append(canvas.app.registry)
    try:
        towline.Worker(member.client(), *registries, id=name, **options).run()
    except towline.StoreError:
        if tasks.has_worked.is_set():  # once it has started, it must outlive any outage
            raise
        sys.exit(member.COULD_NOT_START)


if __name__ == "__main__":
    main(*sys.argv[1:])
