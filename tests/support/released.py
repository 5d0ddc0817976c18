"""The released version of Towline, taken from git history, to run beside today's."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.needs import CACHE
from tests.support.processes import ROOT

COMMIT = "0536170f5fa397d747316f12abf9bb275ea20cd0"
SCHEMA_VERSION = 1


class NoHistory(Exception):
    pass


def checkout():
    """The folder that holds the release's files. It is shared, so copy whatever you want to change."""
    try:
        archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        raise NoHistory(f"the released commit {COMMIT[:7]} is not in this checkout's git history") from None
    folder = CACHE / "releases" / COMMIT
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            files = Path(scratch, "files")
            files.mkdir()
            subprocess.run(["tar", "-x", "-C", files], input=archive, check=True)
            with suppress(OSError):  # Another process was first.
                files.rename(folder)
    return folder


def environment(folder, tests=ROOT):
    """The variables under which a new process imports the release's `towline`, and the `tests` package in `tests`."""
    return {"PYTHONPATH": os.pathsep.join(map(str, [folder / "src", tests]))}
