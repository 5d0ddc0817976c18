"""Django's TestCase, with a sandbox."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import ClassVar

from django import test

from towline._tasks.registry import Registry
from towline.django import _discovery
from towline.django._sandbox import DjangoSandbox
from towline.testing import Sandbox


class TestCase(test.TestCase):  # type: ignore[misc]
    """Django's TestCase, with a `Sandbox` as `self.towline` whose handlers run inside the test's transaction."""

    towline: Sandbox
    #: The registries whose tasks it runs. By default, those that `manage.py towline worker` finds.
    towline_registries: ClassVar[Sequence[Registry] | None] = None
    #: Where its clock starts. By default, now.
    towline_now: ClassVar[datetime | None] = None
    #: Whether each job runs as it is enqueued. By default, TOWLINE["EAGER"] says.
    towline_eager: ClassVar[bool | None] = None
    #: Whether a durable function starts again after each checkpoint.
    towline_replay: ClassVar[bool] = False

    def _callSetUp(self) -> None:  # not setUp, which subclasses replace without calling it
        registries = _discovery.registries() if self.towline_registries is None else self.towline_registries
        box = DjangoSandbox(*registries, now=self.towline_now, eager=self.towline_eager, replay=self.towline_replay)
        self.towline = self.enterContext(box)
        super()._callSetUp()
