"""Runs workers on throwaway stores, breaks things at random, and checks that nothing was lost or repeated."""

import argparse
import random
import shutil
import signal
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests.chaos.mutations import MUTATIONS
from tests.chaos.run import Plan, run
from tests.chaos.sites import SITES


def parse():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    add = parser.add_argument
    add("--store", action="append", choices=SITES, help="repeatable; all of them by default")
    add("--seed", type=int, default=random.randrange(10**6), help="random by default")
    add("--faults", type=int, default=20, help="at least this many on each store (20)")
    add("--jobs", type=int, default=0, help="go on until each store has completed this many")
    add("--seconds", type=float, default=0, help="go on for this long on each store")
    add("--bulk", type=int, default=Plan.bulk, help="the most plain jobs in one enqueue (200)")
    add("--patience", type=float, default=Plan.patience, help="the seconds without progress that make a stall (120)")
    add("--mutation", choices=MUTATIONS, help="break the workers' code in this way, to see the run fail")
    add("--keep", action="store_true", help="keep the ledger and logs of a run that passes, too")
    return vars(parser.parse_args())


def describe(result):
    yield f"{result.plan.store}, seed {result.plan.seed}, {result.seconds:.0f} s"
    yield "  " + ", ".join(f"{count:,} {name}" for name, count in result.counts.items())
    yield f"  {result.faults.total()} faults: " + ", ".join(f"{n} {name}" for name, n in sorted(result.faults.items()))
    if result.recoveries:
        longest, names = max(result.recoveries)
        median = statistics.median(seconds for seconds, _ in result.recoveries)
        yield f"  recovery: median {median:.1f} s, longest {longest:.1f} s, after {' + '.join(names)}"
    yield f"  {len(result.violations)} violations"
    shown = Counter()
    for rule, detail in result.violations:
        shown[rule] += 1
        if shown[rule] <= 5:
            yield f"    {rule}: {detail}"


def passes(plan, keep):
    directory = Path(tempfile.mkdtemp(prefix=f"towline-chaos-{plan.store}-"))
    try:
        result = run(plan, directory)
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        lines, passed = [f"{plan.store} was not run: {missing.msg}"], False
    else:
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
    stores, keep = options.pop("store") or list(SITES), options.pop("keep")
    print(f"Running on {', '.join(stores)} with --seed {options['seed']}", flush=True)
    verdicts = [passes(Plan(store, **options), keep) for store in stores]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
