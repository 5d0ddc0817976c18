"""Starting a child process, talking to it, and making sure that it does not outlive us.

A child is a fresh interpreter, joined to its parent by a socket that carries typed messages. It is not made by
`multiprocessing`, which would run the application's main script again whether or not the child needs it.
"""

from __future__ import annotations

import asyncio
import importlib
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final

import msgspec

from towline._worker import ambient, process_state
from towline._worker.processes import sources
from towline._worker.processes.location import Location
from towline._worker.processes.sources import Sources

_HEADER: Final = 4
_PR_SET_PDEATHSIG: Final = 1
_PROGRAM: Final = (
    "import sys; sys.path[:] = sys.argv[4:]; from towline._worker.processes.spawn import enter; enter(*sys.argv[1:4])"
)


class _Greeting(msgspec.Struct):
    argv: list[bytes]
    preload: list[str]
    sources: Sources


def _frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(_HEADER) + body


class Child(asyncio.Protocol):
    """The parent's end. The child runs `entry(Parent)`; `on_exit` gets its status, after its last message.

    It imports the modules in `code` from there, whatever is now on the disk, and inherits the `descriptors`.
    """

    def __init__(
        self,
        entry: str,
        messages: Any,
        on_message: Callable[[Any], None],
        on_exit: Callable[[int], None],
        location: Location,
        code: Sources,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._decode = msgspec.msgpack.Decoder(messages).decode
        self._on_message, self._on_exit = on_message, on_exit
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._unsent: list[bytes] = []
        self._received = bytearray()
        self._disconnected = asyncio.Event()
        self._status: asyncio.Future[int] = self._loop.create_future()
        self._socket, theirs = socket.socketpair()
        try:
            with theirs, process_state.holding_back(process_state.HANG_UP):  # until it can handle that
                self._process = _start(entry, theirs, location, descriptors)
        except BaseException:
            self._socket.close()
            raise
        self.pid = self._process.pid
        self.send(_Greeting([os.fsencode(each) for each in sys.argv], ambient.preload, code))
        threading.Thread(target=self._wait, name=f"towline-child-{self.pid}", daemon=True).start()
        #: Done once `on_exit` has been called.
        self.gone = self._loop.create_task(self._supervise())

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    def send(self, message: object) -> None:
        """Never blocks. A message to a child that has died is dropped."""
        if self._transport is None:
            self._unsent.append(_frame(message))
        elif not self._transport.is_closing():
            self._transport.write(_frame(message))

    def kill(self) -> None:
        """With whatever programs it has started."""
        if self._process.returncode is None:
            self._kill_group()
            self._process.kill()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        transport.write(b"".join(self._unsent))
        self._unsent.clear()

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        while len(received) >= (end := _HEADER + int.from_bytes(received[:_HEADER])):
            body = received[_HEADER:end]
            del received[:end]
            self._on_message(self._decode(body))

    def connection_lost(self, exc: Exception | None) -> None:
        self._disconnected.set()

    def _kill_group(self) -> None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def _wait(self) -> None:
        if status := self._process.wait():
            self._kill_group()  # its job will run again, and must not meet what this attempt left running
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._exited, status)

    def _exited(self, status: int) -> None:
        if not self._status.cancelled():
            self._status.set_result(status)

    async def _supervise(self) -> None:
        try:
            await self._loop.create_connection(lambda: self, sock=self._socket)
            status = await self._status
            with suppress(TimeoutError):  # a process that it forked may hold its end open
                async with asyncio.timeout(0.5):
                    await self._disconnected.wait()
        finally:
            self.kill()
            if self._transport:
                self._transport.abort()
        self._on_exit(status)


def _start(entry: str, theirs: socket.socket, location: Location, others: Sequence[int]) -> subprocess.Popen[bytes]:
    directory = location.directory if os.path.isdir(location.directory or "") else None  # a deploy may have deleted it
    flags = [f"-{'O' * sys.flags.optimize}"] if sys.flags.optimize else []
    facts = [entry, str(theirs.fileno()), str(os.getpid()), *location.path]
    command = [location.executable, *flags, "-c", _PROGRAM, *facts]
    # A group of its own keeps a terminal's Ctrl-C from it: its parent decides when it stops.
    if sys.platform == "win32":
        # A virtual environment's python.exe only launches the real one, which is who the socket must be shared with.
        command[0] = getattr(sys, "_base_executable", sys.executable)
        environment = {**os.environ, "__PYVENV_LAUNCHER__": sys.executable} if command[0] != sys.executable else None
        group = subprocess.CREATE_NEW_PROCESS_GROUP
        process = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=directory, env=environment, creationflags=group)
        assert process.stdin
        with process.stdin as pipe:
            pipe.write(theirs.share(process.pid))
        return process
    descriptors = [theirs.fileno(), *others]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=directory, pass_fds=descriptors, process_group=0)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return f"was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")


class Parent:
    """The child's end."""

    def __init__(self, connection: socket.socket, pid: int) -> None:
        connection.setblocking(True)
        connection.set_inheritable(False)
        self._socket, self._pid = connection, pid
        self._reader = connection.makefile("rb")
        self._sending = threading.RLock()
        greeting = self.receive(_Greeting) or sys.exit(1)
        sys.argv = [os.fsdecode(each) for each in greeting.argv]
        self._preload = greeting.preload
        sources.serve(greeting.sources)

    def prepare(self) -> None:
        """Set up the parent's frameworks, ahead of the application."""
        for name in self._preload:
            importlib.import_module(name)
        ambient.preload[:] = self._preload

    def send(self, message: object) -> None:
        """From any thread."""
        frame = _frame(message)
        with self._sending, suppress(OSError):  # `receive` notices that the parent has gone
            self._socket.sendall(frame)

    def receive(self, messages: Any) -> Any:
        """None once the parent has gone, however it went."""
        with suppress(OSError):
            size = int.from_bytes(self._reader.read(_HEADER))
            if size and len(body := self._reader.read(size)) == size:
                return msgspec.msgpack.decode(body, type=messages)
        return None

    def signal_on_death(self, number: int) -> None:
        """On Linux the kernel tells us, which works even while no thread of ours can run. Elsewhere `receive` does."""
        if sys.platform == "linux":
            with suppress(ImportError, OSError, AttributeError):
                import ctypes

                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))
            if os.getppid() != self._pid:
                sys.exit(1)


def enter(entry: str, descriptor: str, parent: str) -> None:
    if sys.platform == "win32":
        connection = socket.fromshare(sys.stdin.buffer.read())
    else:
        connection = socket.socket(fileno=int(descriptor))
    # A hang-up that is sent to every process is for the parent to act on. Not SIG_IGN, which programs would inherit.
    with process_state.handling(process_state.hang_up_if_fatal(), lambda *_: None):
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, process_state.HANG_UP)
        pkgutil.resolve_name(entry)(Parent(connection, int(parent)))
