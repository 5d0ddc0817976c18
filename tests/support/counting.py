"""Measuring work by counting it, which does not depend on the machine's speed."""

import sys


def calls(action, name=None):
    """How many functions `action` calls in this thread, or how many with this name. A resumed generator counts too."""
    count = 0

    def profile(frame, event, _):
        nonlocal count
        count += event in ("call", "c_call") if name is None else event == "call" and frame.f_code.co_name == name

    before = sys.getprofile()
    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(before)
    return count
