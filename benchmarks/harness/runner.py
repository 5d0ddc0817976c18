"""Run cases in rounds, so that the machine's drift falls on every contestant alike."""

import importlib
import os
import platform
import signal
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack, closing
from datetime import UTC, datetime

from . import environments, procfs, report, results
from .stores import STORES
from .trial import Trial
from .workdir import ROOT, exclusive


def run(cases, rounds, *, quick, reuse_fills):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))  # unwind, which stops the servers
    with exclusive(), ExitStack() as stack:
        for contestant in dict.fromkeys(case.contestant for case in cases):
            environments.install(contestant)
        stores = _open_stores(stack, {case.store for case in cases if case.store})
        session = {"session": datetime.now(UTC).isoformat(), "quick": quick, "machine": _machine(), "commit": _commit()}
        runs, given_up = [], set()
        for number in range(1, rounds + 1):
            # Every other round goes backwards, so that no case always follows the same one.
            for case in cases if number % 2 else reversed(cases):
                if case.name in given_up or (number > 1 and case.settings.get("once")):
                    continue
                began = time.monotonic()
                outcome = _attempt(case, stores.get(case.store), reuse_fills)
                runs.append(session | {"round": number, "case": case.name, "settings": case.settings} | outcome)
                results.save(runs[-1])
                if "error" in outcome:
                    given_up.add(case.name)
                summary = outcome.get("error") or report.line(outcome["metrics"])
                print(f"[{number}/{rounds}] {case.name:40} {summary}  ({time.monotonic() - began:.0f} s)", flush=True)
        return runs


def _open_stores(stack, names):
    ports, stores = {}, {}
    for name in sorted(names):
        kind = STORES[name]
        if kind.server and kind.server not in ports:
            ports[kind.server] = stack.enter_context(kind.server())
        stores[name] = stack.enter_context(closing(kind(ports.get(kind.server))))
    return stores


def _attempt(case, store, reuse_fills):
    module, function = case.scenario.split(".")
    versions = [store.version()] if store else []
    if release := environments.version(case.contestant):
        versions.append(f"{case.contestant} {release}")
    trial = Trial(case, store, reuse_fills)
    try:
        with trial:
            scenario = getattr(importlib.import_module(f"benchmarks.scenarios.{module}"), function)
            return {"versions": versions, "metrics": scenario(trial)}
    except Exception as error:  # one contestant's failure must not cost the others their runs
        with open(trial.log, "a") as log:
            traceback.print_exc(file=log)
        return {"versions": versions, "error": f"FAILED: {type(error).__name__}: {error} (see {trial.log})"}


def _machine():
    processor = procfs.field("cpuinfo", "model name") or platform.machine()
    memory = int(procfs.field("meminfo", "MemTotal").split()[0]) / 2**20
    return f"{os.cpu_count()} cores ({processor}), {memory:.0f} GB, CPython {platform.python_version()}"


def _commit():
    try:
        command = ["git", "-C", ROOT, "describe", "--always", "--dirty"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return ""
