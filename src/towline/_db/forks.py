"""What a fork does to pools and threads: the child starts afresh, and leaves the parent's connections alone."""

import os
import threading
import weakref


class ForkAware:
    """Subclasses are told of every fork, for as long as they live."""

    def __init__(self) -> None:
        with _lock:
            _living.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        pass


def abandon(inherited: object) -> None:
    """Keep this from being finalised, even at exit: that would close the parent's connections."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


_lock = threading.RLock()
_living: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_forking: list[ForkAware] = []


def _before() -> None:
    _lock.acquire()
    _forking.extend(_living)
    for each in _forking:
        each.before_fork()


def _after_in_parent() -> None:
    while _forking:
        _forking.pop().after_fork_in_parent()
    _lock.release()


def _after_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    while _forking:
        _forking.pop().after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child)
