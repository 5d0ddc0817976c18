"""Runs workers on throwaway stores, breaks things at random, and checks that nothing was lost or repeated."""

import argparse
import io
import json
import random
import shutil
import signal
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import pytest

from tests.chaos.mutations import MUTATIONS
from tests.chaos.plan import Plan
from tests.chaos.run import run
from tests.chaos.sites import SITES
from tests.support.released import NoHistory


def parse():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    add = parser.add_argument
    add("--store", action="append", choices=SITES, help="repeatable; all of them by default")
    add("--seed", type=int, default=random.randrange(10**6), help="random by default")
    add("--faults", type=int, default=40, help="at least this many on each store (40)")
    add("--jobs", type=int, default=0, help="go on until each store has completed this many")
    add("--seconds", type=float, default=0, help="go on for this long on each store")
    add("--bulk", type=int, default=Plan.bulk, help="the most jobs in one enqueue (200)")
    add("--storm", type=int, default=max(Plan.overlap), help="the most faults that overlap (6)")
    add("--patience", type=float, default=Plan.patience, help="the seconds without progress that make a stall (120)")
    add("--no-upgrade", dest="upgrade", action="store_false", help="never run the released commit, which needs git")
    add("--mutation", action="append", choices=MUTATIONS, metavar="NAME", help="make this mutation's own small run")
    add("--keep", action="store_true", help="keep the ledger and logs of a run that passes, too")
    return vars(parser.parse_args())


def describe(result):
    yield f"{result.plan.store}, seed {result.plan.seed}, {result.seconds:.0f} s"
    yield "  " + ", ".join(f"{count:,} {name}" for name, count in result.counts.items())
    yield f"  {result.faults.total()} faults: " + ", ".join(f"{n} {name}" for name, n in sorted(result.faults.items()))
    if result.recoveries:
        longest, names = max(result.recoveries)
        yield f"  recovery: median {_median(result):.1f} s, longest {longest:.1f} s, after {' + '.join(names)}"
    yield f"  {len(result.violations)} violations"
    shown = Counter()
    for rule, detail in result.violations:
        shown[rule] += 1
        if shown[rule] <= 5:
            yield f"    {rule}: {detail}"
    yield "SUMMARY " + json.dumps(summary(result))


def summary(result):
    return {
        **{name: getattr(result.plan, name) for name in ("store", "seed", "mutation")},
        "seconds": round(result.seconds),
        "jobs": result.counts["jobs"],
        "faults": result.faults.total(),
        "violations": Counter(violation.rule for violation in result.violations),
        "median_recovery": round(_median(result), 1),
        "longest_recovery": round(max(result.recoveries, default=[0])[0], 1),
        "counts": result.counts,
        "fault_counts": dict(sorted(result.faults.items())),
    }


def _median(result):
    return statistics.median([seconds for seconds, _ in result.recoveries] or [0])


def passes(plan, keep):
    directory = Path(tempfile.mkdtemp(prefix=f"towline-chaos-{plan.store}-"))
    try:
        with redirect_stdout(io.StringIO()) as output:  # each process's, as it ends
            result = run(plan, directory)
    except (pytest.skip.Exception, pytest.fail.Exception, NoHistory) as missing:
        lines, passed = [f"{plan.store} was not run: {missing}"], False
    else:
        (directory / "output.log").write_text(output.getvalue())
        lines, passed = list(describe(result)), not result.violations
        if keep or not passed:
            keep = True
            lines.append(f"  the ledger and logs are in {directory}")
    if not keep:
        shutil.rmtree(directory)
    print("\n".join(lines), flush=True)
    return passed


def main():
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers and workers go with it
    stores, keep = options.pop("store"), options.pop("keep")
    options["overlap"] = tuple(range(1, max(options.pop("storm"), 1) + 1))
    if mutations := options.pop("mutation"):
        small = [MUTATIONS[name].plan for name in mutations]
        plans = [replace(plan, store=store) for plan in small for store in stores or [plan.store]]
    else:
        plans = [Plan(store, **options) for store in stores or SITES]
        print(f"Running on {', '.join(plan.store for plan in plans)} with --seed {options['seed']}", flush=True)
    verdicts = [passes(plan, keep) for plan in plans]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
