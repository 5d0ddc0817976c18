"""Throwaway servers on free loopback ports. Each syncs every commit unless a case says otherwise."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pymysql
import redis

from .workdir import WORK, folder

HOST = "127.0.0.1"
IS_ROOT = os.geteuid() == 0


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def log_path(server):
    return folder("logs") / f"{server}.log"


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    found = shutil.which(name, path=os.pathsep.join(map(str, [os.environ["PATH"], *debian, "/usr/sbin"])))
    return found or sys.exit(f"{name} is not on PATH. Install it, or leave out the cases that need it with --skip.")


def _prepare(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, cwd=WORK, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\n{command[0]} failed. Can its user reach {WORK}? See BENCH_DIR.")


@contextmanager
def _serving(name, command, connect, stop=signal.SIGTERM, **options):
    with open(log_path(name), "w") as log:
        # Its own session keeps Ctrl-C from reaching the server before the processes that use it are gone.
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=WORK, start_new_session=True, **options)
    try:
        deadline = time.monotonic() + 120
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError, pymysql.OperationalError, redis.ConnectionError):
                connect()
                break
            time.sleep(0.05)
        else:
            sys.exit(f"{name} did not start. See {log_path(name)}")
        yield
    finally:
        server.send_signal(stop)
        server.wait()


@contextmanager
def postgres():
    data, port = folder("postgres"), free_port()
    owner = {"user": "nobody"} if IS_ROOT else {}  # PostgreSQL refuses to run as root
    if not (data / "PG_VERSION").exists():
        if owner:
            shutil.chown(data, **owner)
        _prepare([program("initdb"), "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C"], **owner)
    # Defaults throughout, but for room for a fleet of workers.
    command = [program("postgres"), "-D", data, "-h", HOST, "-p", str(port), "-k", "", "-N", "400"]
    url = f"postgresql://postgres@{HOST}:{port}"
    with _serving("postgres", command, lambda: psycopg.connect(url).close(), signal.SIGINT, **owner):
        yield port


@contextmanager
def mariadb():
    data, port = folder("mariadb"), free_port()
    common = ["--no-defaults", f"--datadir={data}", *(["--user=root"] if IS_ROOT else [])]
    if not (data / "mysql").exists():
        _prepare([program("mariadb-install-db"), *common, "--auth-root-authentication-method=normal"])
    command = [program("mariadbd"), *common, f"--bind-address={HOST}", f"--port={port}", f"--socket={data}/socket"]
    with _serving("mariadb", command, lambda: pymysql.connect(host=HOST, port=port, user="root").close()):
        yield port


@contextmanager
def redis_server():
    shutil.rmtree(folder("redis"))
    port = free_port()
    command = [program("redis-server"), "--bind", HOST, "--port", str(port), "--dir", folder("redis")]
    command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
    command += ["--enable-debug-command", "local"]  # to load a filled store
    with _serving("redis", command, lambda: redis.Redis(HOST, port).ping()):
        yield port
