"""Test your tasks in milliseconds: the real worker, under a clock that you move."""

from towline.testing._sandbox import Sandbox

__all__ = ["Sandbox"]
