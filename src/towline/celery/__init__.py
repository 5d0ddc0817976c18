"""Celery applications on Towline: `from towline.celery import Celery`, in place of `from celery import Celery`."""

from towline._db.extras import require as _require

_require("celery", "celery")

from towline.celery._app import Celery  # noqa: E402
from towline.celery._run import context  # noqa: E402

__all__ = ["Celery", "context"]
