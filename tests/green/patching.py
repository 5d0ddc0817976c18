"""Monkey-patching, and gunicorn's configuration."""

import os


def patch():
    if os.environ["LIBRARY"] == "gevent":
        from gevent import monkey

        monkey.patch_all()
    else:
        import eventlet

        eventlet.monkey_patch()


def post_fork(server, worker):
    """Gunicorn has a worker class that patches for gevent, and none for eventlet."""
    if os.environ["LIBRARY"] == "eventlet" and os.environ["PATCH"] == "late":
        patch()
