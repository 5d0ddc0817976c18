"""The life of a throwaway server, whatever its kind."""

import atexit
import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType

import psutil

from tests.support import versions
from tests.support.needs import CACHE, need_binary
from tests.support.network import Port
from tests.support.processes import is_alive
from tests.support.waiting import until


class Service:
    """Something that starts, stops and crashes, and that `close()` removes for good."""

    def restart(self):
        self.stop()
        return self.start()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info):
        self.close()


class Server(Service):
    """One server process. A subclass gives `program`, `url`, `_arguments()` and `ping(url)`.

    `settings` are the server's own, by its own names, and are read at each start. `durable` makes it sync every commit
    to disk. Its files go in a new directory under `parent`, by default the system's temporary one. `version` is
    "oldest" or "newest"; the default is TOWLINE_TEST_VERSIONS, or else whichever version the machine has.
    """

    program = None
    #: Settings that Towline's authors would not choose, and under which it must work all the same.
    hostile = MappingProxyType({})
    #: Settings that save time on a server whose files no test looks at, fills or recovers.
    lean = MappingProxyType({})
    refuses_root = False
    stop_signal = signal.SIGTERM

    def __init__(self, *, durable=False, settings=None, parent=None, version=None):
        self.version = version or os.environ.get("TOWLINE_TEST_VERSIONS")
        self.binary = self._find_binary()
        self.durable = durable
        self.settings = dict(settings or {})
        self.directory = Path(tempfile.mkdtemp(prefix=f"towline-{self.program}-", dir=parent))
        self.data = self.directory / "data"
        self._log = self.directory / "server.log"
        self._ports = []
        self.port = self._reserve_port()
        self._process = None
        self._account = {}
        if self.refuses_root and os.geteuid() == 0:
            import pwd

            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._hand_over(self.directory)
        atexit.register(self.close)

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def start(self):
        """Start it unless it is running, and return once it answers."""
        if self.running:
            return self
        if not self.data.exists():
            self._create_data()
            self._hand_over(self.data)
        with self._log.open("ab") as log:
            self._process = subprocess.Popen([self.binary, *self._arguments()], stdout=log, **self._launch_options())
        try:
            until(self._answers, 90, what=f"{self.program} to answer")
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log[-4000:]}") from None
        return self

    def stop(self):
        """Shut it down cleanly. Its data and port are kept for `start()`."""
        if self.running:
            self._process.send_signal(self.stop_signal)
            self._process.wait(90)

    def crash(self):
        """`kill -9` it and its children. Its data and port are kept for `start()`."""
        if not self.running:
            return
        server = psutil.Process(self._process.pid)
        server.suspend()  # So that it starts no child that we would miss.
        children = server.children(recursive=True)
        for process in [*children, server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        until(lambda: not any(map(is_alive, children)))

    def close(self):
        atexit.unregister(self.close)
        self.crash()
        shutil.rmtree(self.directory, ignore_errors=True)
        for port in self._ports:
            port.release()

    def _find_binary(self):
        if self.version and self.program in versions.PACKAGES:
            return versions.program(self.program, self.version)
        return need_binary(self.program)

    def _reserve_port(self):
        self._ports.append(Port())
        return self._ports[-1].number

    def _create_data(self):
        self.data.mkdir()

    def _copy_or_initialise(self, *command):
        """Fill the data directory by running `command`, or from a copy of what it made last time."""
        recipe = f"{command} {self.binary.stat().st_mtime}".replace(str(self.directory), "")
        template = CACHE / "templates" / f"{self.program}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
        if template.exists():
            shutil.copytree(template, self.data)
            return
        self._run(*command)
        template.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=template.parent) as scratch:
            copy = shutil.copytree(self.data, Path(scratch, "data"))
            with suppress(OSError):  # Another test process was first.
                copy.rename(template)

    def _run(self, *command):
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, **self._launch_options())
        assert result.returncode == 0, f"{command[0]} failed:\n{result.stdout}"

    def _launch_options(self):
        return {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "cwd": self.directory, **self._account}

    def _hand_over(self, directory):
        if self._account:
            for path in [directory, *directory.rglob("*")]:
                os.chown(path, self._account["user"], self._account["group"])

    def _answers(self):
        assert self.running, f"{self.program} exited with status {self._process.returncode}"
        try:
            self.ping(self.url)
        except Exception:  # Each driver has its own ways to say "not yet".
            return False
        return True
