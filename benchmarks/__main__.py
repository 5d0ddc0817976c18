"""The command line. It needs only the standard library until it has built its own environment."""

import argparse
import fnmatch
import sys
from pathlib import Path

from .cases import CASES, SUITES, matching_names
from .harness import environments, report, results
from .targets import HEADLINE


def parse():
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measure Towline, bare drivers and peers.")
    parser.add_argument(
        "names",
        nargs="*",
        metavar="SUITE|CASE",
        help=f"{', '.join(SUITES)}, headline, released or all; a name from --list; or a pattern (default: core)",
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="runs of each case (default: 3, or 1 with --quick)")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it works; never reported")
    parser.add_argument("--skip", action="append", default=[], metavar="CASE", help="leave these out; may be repeated")
    parser.add_argument("--reuse-fills", action="store_true", help="use the big stores that an earlier run filled")
    parser.add_argument("--list", action="store_true", help="name the cases and run nothing")
    parser.add_argument(
        "--report",
        type=Path,
        metavar="DIR",
        help="write performance-tables.md and performance.svg from the saved runs; runs only the cases named",
    )
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def select(patterns):
    chosen = {name for target in HEADLINE for name in (target.case, *target.rivals) if "headline" in patterns}
    for pattern in set(patterns) - {"headline"}:
        found = {
            case.name for case in CASES if any(fnmatch.fnmatchcase(name, pattern) for name in matching_names(case))
        }
        if not found:
            sys.exit(f"No suite or case matches {pattern!r}. `scripts/bench --list` names them.")
        chosen |= found
    return chosen


def main():
    options = parse()
    default = ["all"] if options.list else [] if options.report else ["core"]
    chosen = select(options.names or default) - select(options.skip)
    cases = [case.shrunk() if options.quick else case for case in CASES if case.name in chosen]
    if options.list:
        for case in cases:
            print(f"{case.suite:13}{case.name:44}", *(f"{key}={value}" for key, value in case.settings.items()))
        return 0
    runs = []
    if cases:
        environments.enter()
        from .harness import runner

        rounds = options.rounds or (1 if options.quick else 3)
        runs = runner.run(cases, rounds, quick=options.quick, reuse_fills=options.reuse_fills)
        print("\n" + report.tables(runs))
        if options.quick:
            print("These are --quick sizes, so the figures and verdicts mean little.")
    if options.report:
        report.write(options.report, results.load())
    return int(any("error" in run for run in runs))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted. The runs that finished are saved.")
