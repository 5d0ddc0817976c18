"""A small filesystem of a test's own, which it can fill without touching the machine's disk."""

import errno
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import missing, need_binary

#: Room for a MySQL server's files. Memory is taken only for what is written.
_MEGABYTES = 400


class Disk:
    def __init__(self, path):
        self.path = path
        self._ballast = path / "ballast"

    def fill(self):
        """Shrink it to about what it holds, and take what is left."""
        stat = os.statvfs(self.path)
        self._resize((stat.f_blocks - stat.f_bfree) * stat.f_frsize // 2**20 + 8)
        try:
            with self._ballast.open("ab", buffering=0) as file:
                for _ in range(_MEGABYTES * 256):
                    file.write(bytes(4096))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        else:
            raise AssertionError(f"{self.path} did not fill")

    def make_room(self):
        self._resize(_MEGABYTES)
        self._ballast.unlink(missing_ok=True)

    def _resize(self, megabytes):
        subprocess.run([need_binary("mount"), "-o", f"remount,size={megabytes}m", self.path], check=True)


@contextmanager
def small_disk():
    # Not under pytest's own directory, which a server that drops root could not enter.
    with tempfile.TemporaryDirectory(prefix="towline-disk-") as path:
        command = [need_binary("mount"), "-t", "tmpfs", "-o", f"size={_MEGABYTES}m,mode=1777", "tmpfs", path]
        mounted = subprocess.run(command, capture_output=True, text=True)
        if mounted.returncode:
            missing(f"filling a disk needs a tmpfs, which only root on Linux can mount: {mounted.stderr.strip()}")
        try:
            yield Disk(Path(path))
        finally:
            subprocess.run([need_binary("umount"), "--lazy", path], check=True)
