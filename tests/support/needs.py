"""What a test needs from the machine, and what happens when it is not there."""

import importlib
import os
import shutil
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "towline"


def missing(reason):
    """Skip the test on a developer's machine; fail it in CI, where everything must run."""
    import pytest  # Here, because worker processes import this module too, and start much sooner without it.

    __tracebackhide__ = True
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"{reason} (CI=true, so this is not a skip)", pytrace=False)
    pytest.skip(reason)


def need_binary(name):
    """Find a program among the tools that .ci/run installs, on PATH, or where Debian keeps servers."""
    postgres = Path("/usr/lib/postgresql").glob("*/bin")
    directories = [
        # Valkey's package also has a `redis-server`, with which Redis itself would go untested.
        *(path for path in sorted(CACHE.glob("tools/*/bin")) if "valkey" in name or "valkey" not in path.parent.name),
        *os.get_exec_path(),
        *sorted(postgres, key=lambda path: float(path.parent.name), reverse=True),
        "/usr/local/sbin",
        "/usr/sbin",
    ]
    found = shutil.which(name, path=os.pathsep.join(map(str, directories)))
    return Path(found) if found else missing(f"{name} is not installed; .ci/run shows how to get it")


def need_module(name):
    """Import an optional package, such as a driver that has to be compiled."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        missing(f"{name} cannot be imported: {error}")
