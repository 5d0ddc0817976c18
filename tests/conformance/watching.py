"""Seeing what a worker does, through its events and its store."""

from tests.support.waiting import until


class Events(list):
    """A listener that keeps what it hears."""

    def __call__(self, event):
        self.append(event)

    def __bool__(self):
        return True

    def named(self, name):
        return [event for event in self if event.name == name]

    def wait(self, name, count=1):
        """The latest event of that name, once there have been `count`."""
        __tracebackhide__ = True
        until(lambda: len(self.named(name)) >= count, what=f"{count} of {name}")
        return self.named(name)[-1]


def names(events):
    return [event.name for event in events]


def reach(client, job, state):
    """The job, once it is in that state."""
    __tracebackhide__ = True
    return until(lambda: (found := client.get(job)).state == state and found, what=f"{job} to be {state}")


def table(url, name):
    namespace = url.partition("namespace=")[2].partition("&")[0] or "towline"
    return f"{namespace}_{name}"


def operate(client, op, *args):
    """Run an operation on the store's contract, below the client's checks."""
    return client._do(client._core.read(None, op, *args))


def tamper(client, job, **columns):
    """Set a job's columns, on any store."""

    def change(changes):
        [row] = yield from changes.lock([job.id], payloads=True)
        for name, value in columns.items():
            setattr(row, name, value)

    client._do(client._core.write(None, change))
