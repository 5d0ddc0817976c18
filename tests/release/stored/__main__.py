"""`python -m tests.release.stored` takes the fixtures of today's schema version, on servers of its own."""

import argparse
import json
import logging
import sys
import tempfile

from tests.release.stored import dumps, story
from tests.support import servers
from tests.support.stores import family


def take(url):
    """The dump, what a client reads in it, and its schema version."""
    story.play(url)
    with story.client_at(url, story.TAKEN) as client:
        store = client._core.backend.store
        dump = dumps.redis_dump(url) if family(url) == "redis" else dumps.sql_dump(url, store.script())
        return story.without_paths(dump), story.reading(client), store.version


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="overwrite those of a version that is not released yet")
    replace = parser.parse_args().replace
    logging.getLogger().addHandler(logging.NullHandler())  # quiet, but a job can still keep its log
    with tempfile.TemporaryDirectory() as directory:
        taken = {"sqlite": take(f"sqlite:///{directory}/jobs.db")}
    _, reading, version = taken["sqlite"]
    if version in dumps.VERSIONS and not replace:
        sys.exit(f"Version {version} has its fixtures. Add a migration; or, if it was never released, pass --replace.")
    for server_class in (servers.Postgres, servers.MariaDB, servers.Redis):
        with server_class() as server:
            taken[family(server.url)] = take(server.url)
    for kind, (_, its_reading, its_version) in taken.items():
        if (its_reading, its_version) != (reading, version):
            differences = [pair for pair in zip(reading, its_reading, strict=False) if pair[0] != pair[1]]
            sys.exit(f"{kind} (version {its_version}) differs from SQLite (version {version}): {differences[:1]}")

    folder = dumps.folder(version)
    folder.mkdir(exist_ok=True)
    for kind, (dump, _, _) in taken.items():
        (folder / dumps.FILES[kind]).write_text(dump, encoding="utf-8")
    lines = (json.dumps(each, ensure_ascii=False) + "\n" for each in reading)
    (folder / "reading.jsonl").write_text("".join(lines), encoding="utf-8")
    print(f"Wrote {folder}.")


main()
