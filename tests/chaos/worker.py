"""A worker process: `python -m tests.chaos.worker NAME [MUTATION]`."""

import sys

import towline
from tests.chaos import member, mutations, races, tasks


def main(name, mutation=None):
    if mutation:
        mutations.apply(mutation)
    settings = {"concurrency": 12, "poll_interval": 1, "reap_interval": 0.5, "shutdown_timeout": 2}
    try:
        towline.Worker(member.client(name), tasks.tasks, races.tasks, id=name, **settings).run()
    except towline.StoreError:
        if tasks.has_worked.is_set():  # once it has started, it must outlive any outage
            raise
        sys.exit(member.COULD_NOT_START)


if __name__ == "__main__":
    main(*sys.argv[1:])
