"""The public surface is what surface.txt says it is."""

import difflib

import pytest

from tests.release.surface import SNAPSHOT, in_force
from tests.support.processes import Process

PROMISE = """The public surface has changed. A program written for any release must work with every later one.

A line with + is an addition. If users are meant to have it, for good, document it and run
`python -m tests.release.surface`. If they are not, start its name with an underscore.

A line with - breaks that promise, unless the line that replaces it accepts all that it did and means the same.
Put it back; to rename something, add the new name beside the old one.
"""


def test_the_public_surface_is_as_released(tmp_path):
    # Describing it sets Django up, which cannot be undone.
    with Process("-m", "tests.release.surface", tmp_path / "today.txt") as process:
        assert process.wait(150) == 0
    released, today = (path.read_text(encoding="utf-8").splitlines() for path in (SNAPSHOT, tmp_path / "today.txt"))
    released = [released[number] for number in in_force(released)]
    if changes := list(difflib.unified_diff(released, today, SNAPSHOT.name, "today", lineterm="")):
        pytest.fail("\n".join([PROMISE, *changes]), pytrace=False)


def test_the_snapshot_has_only_gained_lines(release):
    today = iter(SNAPSHOT.read_text(encoding="utf-8").splitlines())
    released = (release / "tests/release" / SNAPSHOT.name).read_text(encoding="utf-8").splitlines()
    assert [line for line in released if line not in today] == []
