"""Saved runs, and the arithmetic on them. Figures are compared only within one invocation, round by round."""

import collections
import json

from .workdir import WORK

PATH = WORK / "runs.jsonl"


def save(run):
    with open(PATH, "a") as file:
        print(json.dumps(run), file=file)


def load():
    """Every saved run at full size."""
    runs = map(json.loads, PATH.read_text().splitlines()) if PATH.exists() else ()
    return [run for run in runs if not run["quick"]]


def latest(runs, names):
    """The runs of the cases `names`, from the latest invocation among those that ran the most of them."""
    sessions = collections.defaultdict(list)
    for run in runs:
        if run["case"] in names:
            sessions[run["session"]].append(run)
    best = max(sessions, key=lambda key: (len({run["case"] for run in sessions[key]}), key), default=None)
    return sessions.get(best, [])


def values(runs, case, metric):
    """{round: value}"""
    found = (run for run in runs if run["case"] == case and metric in run.get("metrics", ()))
    return {run["round"]: run["metrics"][metric] for run in found}


def scores(target, runs):
    """The target's figure in each round that measured all its cases."""
    runs = latest(runs, [target.case, *target.rivals])
    ours = values(runs, target.case, target.metric)
    if not target.rivals:
        return list(ours.values())
    theirs = [values(runs, rival, target.against_metric or target.metric) for rival in target.rivals]
    best = min if target.at_least is None else max
    complete = (number for number in ours if all(number in rival for rival in theirs))
    return [ours[number] / best(rival[number] for rival in theirs) for number in complete]
