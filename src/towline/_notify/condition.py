"""A condition variable that still works if eventlet patches the process after it was made."""

import threading


class Condition(threading.Condition):
    """eventlet swaps the lock that `with` takes, but not the one that `wait` and `notify` use. Keep to the latter."""

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()
