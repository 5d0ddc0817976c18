"""Django's settings are global, so each project runs in a process of its own."""

import fcntl
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.needs import CACHE, missing
from tests.support.processes import ROOT


def _newer_python():
    directories = [
        Path(sys.executable).parent,
        *CACHE.glob("tools/*/bin"),
        *map(Path, os.get_exec_path()),
        *Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv").glob("versions/*/bin"),
    ]
    for python in (each for directory in directories for each in directory.glob("python3.1[2-9]")):
        if subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0:  # not a bare shim
            return python
    missing("Django 6 needs Python 3.12 or newer, and there is none; .ci/run shows how to get it")


@pytest.fixture(scope="session")
def django6_python():
    """The interpreter of a small environment with Django 6, which is built once and kept."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = ["django>=6,<7", "psycopg[binary]", *project["dependencies"], *project["optional-dependencies"]["postgres"]]
    home = CACHE / "django6"
    python, receipt = home / "bin" / "python", home / "installed.txt"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "django6.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and receipt.exists() and receipt.read_text().splitlines() == needs):
            subprocess.run([_newer_python(), "-m", "venv", "--clear", home], check=True)
            pip = subprocess.run([python, "-m", "pip", "install", "--quiet", *needs], capture_output=True, text=True)
            if pip.returncode:
                missing(f"Django 6 could not be installed: {pip.stderr[-500:]}")
            receipt.write_text("\n".join(needs))
    return python
