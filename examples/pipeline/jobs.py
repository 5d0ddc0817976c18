"""Each night: find the day's sales files, parse each in a child process, and add them up in a report."""

import csv
import json
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import towline

INBOX, REPORTS = Path("inbox"), Path("reports")

tasks = towline.Registry(strict=True)


@dataclass
class Report:
    day: date
    cents: dict[str, int]  # by product
    missing: list[str]  # the files that were skipped


# A file that does not parse now never will, so those errors are not retried.
@tasks.task(process=True, queue="files", retry=towline.Retry(give_up_on=(ValueError, KeyError, csv.Error)))
def parse(path: str, encoding: str = "utf-8") -> dict[str, int]:
    cents = Counter[str]()
    with (INBOX / path).open(encoding=encoding, newline="") as lines:
        for sale in csv.DictReader(lines):
            cents[sale["product"]] += int(sale["units"]) * int(Decimal(sale["price"]) * 100)
    return dict(cents)


@tasks.task
def report(ctx: towline.Context, day: date, files: list[str]) -> Report:
    cents = sum(map(Counter, ctx.outputs(parse)), Counter[str]())
    missing = [name for name, job in zip(files, ctx.blockers(), strict=True) if job.state != "completed"]
    REPORTS.mkdir(exist_ok=True)
    text = json.dumps({"cents": cents, "missing": missing}, ensure_ascii=False, sort_keys=True)
    (REPORTS / f"{day}.json").write_text(text, encoding="utf-8")  # the same text if this runs twice
    return Report(day, dict(cents), missing)


@tasks.task
def nightly(ctx: towline.Context) -> towline.Call[Report]:
    assert ctx.tick
    day = ctx.tick.date() - timedelta(days=1)  # from the tick and not the clock, so that it can be backfilled
    files = sorted(f"{day}/{each.name}" for each in (INBOX / str(day)).glob("*.csv"))
    return report.bind(day, files).after(*map(parse.bind, files))


tasks.cron("30 2 * * *", nightly.bind(), tz="Europe/Paris")
