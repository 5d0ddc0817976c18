"""A function whose process is killed once at every point between two of its writes."""

import os
import signal
from contextlib import closing
from pathlib import Path

import towline
from tests.faults.books import ledger_on

tasks = towline.Registry()
note = towline.Topic("note", int)


def die_once(folder, point):
    if not (mark := Path(folder, point)).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)


@tasks.task
def child(n: int) -> int:
    return n


# It survives five kills only because each new checkpoint resets the count.
@tasks.task(process=True, retry=towline.Retry(max_crashes=3, delay=0.001))
def function(ctx: towline.Context, url: str, folder: str) -> list[int]:
    def write(entry: int) -> int:
        with closing(ledger_on(url, create=False)) as ledger:
            ledger.write(ctx.begin(), entry)
        die_once(folder, f"before commit {entry}")
        with Path(folder, "calls").open("a") as calls:
            calls.write(str(entry))
        return entry

    results = [ctx.once("write", write, 1)]
    die_once(folder, "after once")
    results.append(ctx.run(child.bind(2)))
    die_once(folder, "after run")
    results.append(ctx.receive(note))
    die_once(folder, "after receive")
    return [*results, write(4)]
