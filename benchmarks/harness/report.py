"""Markdown tables, padded so that they also read well in a terminal."""

import sys
from statistics import median

from ..cases import CASES, PAGES, TITLES
from ..targets import TARGETS
from . import chart, published, results

CHARTED = (
    *("steps-asyncpg", "steps-django", "steps-sqlalchemy"),
    *("pg-drain-100", "pg-drain-10", "pg-drain-1000", "sqlite-drain", "redis-always", "mariadb-drain"),
)
HEADINGS = {
    "rate": "jobs/s",
    "last_tenth": "jobs/s, last tenth",
    "rss_mb": "peak RSS, MB",
    "cpu_us": "worker CPU, µs/job",
    "store_cpu_us": "server CPU, µs/job",
    "wal_bytes": "WAL, bytes/job",
    "busy": "share of the cores kept busy",
    "total_s": "seconds in all",
    "p50_ms": "median, ms",
    "p99_ms": "p99, ms",
    "function_ms": "one function, ms",
    "round_trip_ms": "round trip, ms",
    "longest_ms": "longest, ms",
    "cpu_pct": "CPU in all, % of a core",
    "worst_durations": "worst wait, in job durations",
    "workers_cpu_pct": "workers' CPU, % of a core",
    "store_cpu_pct": "server's CPU, % of a core",
    "statements_per_s": "statements/s, idle",
    "statements_per_job": "statements per enqueue",
    "cpu_ms_per_job": "workers' CPU per enqueue, ms",
    "size_mb": "store size, MB",
    "rate_trend": "jobs/s, last third to middle",
    "size_trend": "size, last third to middle",
    "rss_trend": "RSS, last third to middle",
    "whole_search_s": "a search by argument for the oldest job, s",
    "search_request_ms": "its slowest request, ms",
    **{f"{page}_ms": f"`{path}`, ms" for page, path in PAGES.items()},
}


def number(value):
    """Three significant figures."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def spread(values):
    if len(values) < 2:
        return number(values[0]) if values else ""
    return f"{number(median(values))} ({number(min(values))}-{number(max(values))})"


def _figures(metrics):
    return [key for key, value in metrics.items() if not isinstance(value, list)]  # a list is a raw series


def line(metrics):
    return "  ".join(f"{key} {number(metrics[key])}" for key in _figures(metrics))


def _table(rows):
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for first, *rest in (rows[0], rule, *rows[1:]):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _group(runs, group):
    """The group's runs, and {label: case name} for the cases among them."""
    cases = [case for case in CASES if case.group == group]
    runs = results.latest(runs, [case.name for case in cases])
    return runs, {case.label: case.name for case in cases if any(run["case"] == case.name for run in runs)}


def _group_table(runs, cases):
    metrics = list(dict.fromkeys(key for run in runs for key in _figures(run.get("metrics", {}))))
    rows = [["", "runs", *(HEADINGS.get(key, key) for key in metrics)]]
    for label, name in cases.items():
        own = [run for run in runs if run["case"] == name]
        count = "failed" if any("error" in run for run in own) else str(len(own))
        rows.append([label, count, *(spread(list(results.values(runs, name, key).values())) for key in metrics)])
    return _table(list(zip(*rows, strict=True)) if len(metrics) > 4 and len(cases) == 1 else rows)


def _target_row(target, runs):
    scores, unit = results.scores(target, runs), "x" if target.rivals else ""
    if target.at_least is None:
        goal, met = f"at most {target.at_most:,g}{unit}", scores and median(scores) <= target.at_most
    else:
        goal, met = f"at least {target.at_least:,g}{unit}", scores and median(scores) >= target.at_least
    verdict = "not measured" if not scores else "met" if met else "MISSED"
    return [target.title, goal, spread(scores), verdict, runs[0]["commit"]]


def _target_rows(runs, old):
    for target in TARGETS:
        names = {target.case, *target.rivals}
        own = results.latest(runs, names)
        tried = {run["case"] for run in own}
        if tried != names and target.title in old.targets:
            yield [*old.targets[target.title], ""][:5]
        elif target.case in tried:
            yield _target_row(target, own)


def tables(runs, old=None):
    """A table in the `old` report stays unless one invocation ran all its cases: rows of two cannot be compared."""
    old = old or published.Published()
    parts, kept = [], False
    machines, versions = set(), set()
    for group, title in TITLES.items():
        own, cases = _group(runs, group)
        if old.labels(title) & {case.label for case in CASES if case.group == group and case.label not in cases}:
            parts.append(f"### {title}\n\n{old.tables[title]}")
            kept = True
            if own:
                print(f"Kept the published table of {group}, since only some of its cases have been run again.")
        elif own:
            commit = f"\n\nAt commit `{own[0]['commit']}`." if own[0]["commit"] else ""
            parts.append(f"### {title}\n\n{_group_table(own, cases)}{commit}")
        machines.update(run["machine"] for run in own)
        versions.update(version for run in own for version in run["versions"])
    if rows := list(_target_rows(runs, old)):
        parts.append("### Targets\n\n" + _table([["", "goal", "measured", "verdict", "commit"], *rows]))
    if kept:
        machines, versions = machines | old.machines, versions | old.versions
    setting = f"{'; '.join(sorted(machines))}. {', '.join(sorted(versions, key=str.lower))}".strip(". ")
    parts.append(f"Medians, with the lowest and highest run in brackets. {setting}.")
    if kept:
        parts.append("Figures that name no commit are those of the released version.")
    return "\n\n".join(parts) + "\n"


def _panels(report):
    for title in map(TITLES.get, CHARTED):
        heading, *rows = published.rows(report.tables.get(title, "")) or [[]]
        if "jobs/s" in heading:
            rates = {row[0]: row[heading.index("jobs/s")].partition(" ")[0] for row in rows}
            bars = [(label, float(text.replace(",", "")), text) for label, text in rates.items() if text]
            bars = [bar for bar in bars if not bar[0].startswith("released")]
            yield f"{title} (jobs/s)", sorted(bars, key=lambda bar: -bar[1])


def write(directory, runs):
    if not runs:
        sys.exit(f"{results.PATH} has no full-size runs to report. Run a suite first, without --quick.")
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "performance-tables.md"
    text = tables(runs, published.Published(path.read_text(encoding="utf-8") if path.exists() else ""))
    files = {path.name: text}
    if panels := list(_panels(published.Published(text))):
        files["performance.svg"] = chart.bars(panels)
    for name, text in files.items():
        (directory / name).write_text(text, encoding="utf-8")
        print(f"Wrote {directory / name}")
