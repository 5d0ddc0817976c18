"""Markdown tables, padded so that they also read well in a terminal."""

import sys
from statistics import median

from ..cases import CASES, PAGES, TITLES
from ..targets import TARGETS
from . import chart, results

CHARTED = ("pg-drain-100", "pg-drain-10", "pg-drain-1000", "sqlite-drain", "redis-always", "mariadb-drain")
HEADINGS = {
    "rate": "jobs/s",
    "last_tenth": "jobs/s, last tenth",
    "rss_mb": "peak RSS, MB",
    "cpu_us": "worker CPU, µs/job",
    "total_s": "seconds in all",
    "p50_ms": "median, ms",
    "p99_ms": "p99, ms",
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


def _target_rows(runs):
    for target in TARGETS:
        if not any(run["case"] == target.case for run in runs):
            continue
        scores, unit = results.scores(target, runs), "x" if target.rivals else ""
        if target.at_least is None:
            goal, met = f"at most {target.at_most:,g}{unit}", scores and median(scores) <= target.at_most
        else:
            goal, met = f"at least {target.at_least:,g}{unit}", scores and median(scores) >= target.at_least
        yield [target.title, goal, spread(scores), "not measured" if not scores else "met" if met else "MISSED"]


def tables(runs):
    parts, shown = [], []
    for group, title in TITLES.items():
        own, cases = _group(runs, group)
        if own:
            parts.append(f"### {title}\n\n{_group_table(own, cases)}")
            shown += own
    if rows := list(_target_rows(runs)):
        parts.append("### Targets\n\n" + _table([["", "goal", "measured", "verdict"], *rows]))
    machines = "; ".join(sorted({run["machine"] for run in shown}))
    versions = ", ".join(sorted({version for run in shown for version in run["versions"]}, key=str.lower))
    parts.append(f"Medians, with the lowest and highest run in brackets. {machines}. {versions}".strip(". ") + ".")
    return "\n\n".join(parts) + "\n"


def _panels(runs):
    for group in CHARTED:
        own, cases = _group(runs, group)
        rates = {label: results.values(own, name, "rate").values() for label, name in cases.items()}
        if bars := [(label, median(values), number(median(values))) for label, values in rates.items() if values]:
            yield f"{TITLES[group]} (jobs/s)", sorted(bars, key=lambda bar: -bar[1])


def write(directory, runs):
    if not runs:
        sys.exit(f"{results.PATH} has no full-size runs to report. Run a suite first, without --quick.")
    directory.mkdir(parents=True, exist_ok=True)
    files = {"performance-tables.md": tables(runs)}
    if panels := list(_panels(runs)):
        files["performance.svg"] = chart.bars(panels)
    for name, text in files.items():
        (directory / name).write_text(text, encoding="utf-8")
        print(f"Wrote {directory / name}")
