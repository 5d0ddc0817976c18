"""Files outside the store, which many processes append to and any of them may be killed while writing."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec


@cache
def directory():
    """The run's directory, in a process that the harness started."""
    return Path(os.environ["CHAOS_DIRECTORY"])


def note(file, **record):
    """`append`, to a file in that directory that stays open."""
    os.write(_opened(file), _line(record))


def append(path, **record):
    with open(path, "ab", buffering=0) as file:
        file.write(_line(record))


def read(path):
    records = []
    for line in path.read_bytes().split(b"\n") if path.exists() else ():
        with suppress(msgspec.DecodeError):
            records.append(msgspec.json.decode(line))
    return records


@cache
def _opened(file):
    return os.open(directory() / file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _line(record):
    return b"\n" + msgspec.json.encode(record)  # the newline comes first, to end a line that was torn
