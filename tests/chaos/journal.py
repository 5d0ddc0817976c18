"""Files outside the store, which many processes append to and any of them may be killed while writing."""

import json
import os
from contextlib import suppress
from pathlib import Path


def directory():
    """The run's directory, in a process that the harness started."""
    return Path(os.environ["CHAOS_DIRECTORY"])


def append(path, **record):
    with open(path, "ab", buffering=0) as file:
        file.write(b"\n" + json.dumps(record).encode())  # the newline comes first, to end a line that was torn


def read(path):
    records = []
    for line in path.read_bytes().split(b"\n") if path.exists() else ():
        with suppress(ValueError):
            records.append(json.loads(line))
    return records
