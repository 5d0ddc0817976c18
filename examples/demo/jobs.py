"""The demo's tasks: read one Python source file, and add what is in it to an index."""

import re
import sqlite3
import zlib
from pathlib import Path

import towline

# The index shares a database with the queue. It has no unique keys, so work done twice would show.
SCHEMA = """
    CREATE TABLE indexed (path TEXT, task TEXT);
    CREATE TABLE definitions (path TEXT, name TEXT);
    CREATE TABLE imports (path TEXT, module TEXT);
"""

DEFINITION = re.compile(r"^[ \t]*(?:class|def|async def) (\w+)", re.MULTILINE)
IMPORT = re.compile(r"^(?:import|from) (\w+)", re.MULTILINE)

# With so short a lease, a dead worker's jobs are free again in seconds.
tasks = towline.Registry(lease=3, retry=towline.Retry(max_attempts=5, delay=0.5), strict=True)


@tasks.task
def index_definitions(ctx: towline.Context, path: str) -> int:
    names = DEFINITION.findall(read(path))
    db = ctx.begin()  # What is written here commits together with the job's completion, or not at all.
    db.executemany("INSERT INTO definitions VALUES (?, ?)", [(path, name) for name in names])
    sign_off(ctx, db, path)
    return len(names)


@tasks.task
def index_imports(ctx: towline.Context, path: str) -> int:
    modules = set(IMPORT.findall(read(path)))
    db = ctx.begin()
    db.executemany("INSERT INTO imports VALUES (?, ?)", [(path, module) for module in modules])
    sign_off(ctx, db, path)
    return len(modules)


def read(path: str) -> str:
    return Path(path).read_text(encoding="utf-8", errors="replace")


def sign_off(ctx: towline.Context, db: sqlite3.Connection, path: str) -> None:
    db.execute("INSERT INTO indexed VALUES (?, ?)", (path, ctx.task))
    # One file in forty fails its first attempt at the worst moment: after its rows are written.
    if ctx.attempt == 1 and zlib.crc32(path.encode()) % 40 == 0:
        raise ConnectionError("a failure staged for the demo")
