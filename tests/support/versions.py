"""The oldest and the newest supported version of each database that conda-forge has.

`python -m tests.support.versions` installs those that are missing. MariaDB is not on conda-forge, so it is
always the system's.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.needs import CACHE, missing

PACKAGES = {
    "postgres": {"oldest": "postgresql=13.23", "newest": "postgresql=18.6"},
    "mysqld": {"oldest": "mysql-server=8.0.19", "newest": "mysql-server=9.6.0"},
    "redis-server": {"oldest": "redis-server=7.0.0", "newest": "redis-server=8.8.0"},
    "valkey-server": {"oldest": "valkey-server=9.0.3", "newest": "valkey-server=9.1.0"},
    # A Python that was built against 3.36 or later cannot load 3.35.
    "sqlite": {"oldest": "sqlite=3.36.0", "newest": "libsqlite=3.54.1"},
}

# Under root, PostgreSQL runs as `nobody`, who cannot read root's home.
_HOME = (Path("/var/cache/towline") if os.geteuid() == 0 else CACHE) / "versions"


def program(name, version):
    """The path of a server program's "oldest" or "newest" version."""
    return _installed(PACKAGES[name][version]) / "bin" / name


def sqlite_environment(version):
    """The variables under which a new Python process uses the "oldest" or the "newest" SQLite."""
    return {"LD_PRELOAD": str(_installed(PACKAGES["sqlite"][version]) / "lib/libsqlite3.so.0")}


def install():
    for package in (package for versions in PACKAGES.values() for package in versions.values()):
        if not _is_installed(package):
            micromamba = shutil.which("micromamba") or sys.exit(
                f"{package} comes from conda-forge: install micromamba."
            )
            shutil.rmtree(_prefix(package), ignore_errors=True)  # what an interrupted installation left
            options = ["--yes", "--quiet", "--channel", "conda-forge", "--prefix", _prefix(package)]
            subprocess.run([micromamba, "create", *options, package], check=True)


def _prefix(package):
    return _HOME / package.replace("=", "-")


def _is_installed(package):
    return any(_prefix(package).glob(f"conda-meta/{_prefix(package).name}-*.json"))


def _installed(package):
    if not _is_installed(package):
        missing(f"{package} is not installed: run `python -m tests.support.versions`")
    return _prefix(package)


if __name__ == "__main__":
    install()
