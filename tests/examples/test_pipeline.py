"""The example pipeline, taken through its README with nothing but the command line."""

import json
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest

from examples.pipeline import make_files
from tests.cli.conftest import Cli
from tests.support.processes import ROOT, Process, worker
from tests.support.waiting import until

CENTS = {"baguette": 120, "café": 210, "éclair": 345}
CUT_SHORT, LATIN = "2024-03-05/lyon.csv", "2024-03-08/nantes.csv"

towline = Cli()


def with_the_code(*arguments, status=0):
    """A command that imports the tasks, and so needs a process of its own."""
    with Process("-m", "towline", *arguments, cwd=Path.cwd()) as process:
        assert process.wait(60) == status
        return process.output


def jobs(*filters):
    return towline.json("jobs", *filters)


def edit(old, new):
    code = Path("jobs.py").read_text(encoding="utf-8")
    assert old in code
    Path("jobs.py").write_text(code.replace(old, new), encoding="utf-8")


def expected(day):
    cents, names = Counter(), [f"{day}/{shop}.csv" for shop in ("lille", "lyon", "nantes")]
    for name in set(names) - {CUT_SHORT}:
        for line in Path("inbox", name).read_text("latin-1" if name == LATIN else "utf-8").splitlines()[1:]:
            product, units, _ = line.split(",")
            cents[product] += int(units) * CENTS[product]
    return {"cents": cents, "missing": [name for name in names if name == CUT_SHORT]}


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="it deploys with SIGHUP")
def test_a_bad_week_ends_with_seven_right_reports(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/pipeline/jobs.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOWLINE_URL", f"sqlite:///{tmp_path / 'jobs.db'}")
    make_files.main()
    towline("migrate")
    with worker("jobs", "--processes", 1, cwd=tmp_path) as manager:
        until(lambda: towline.json("schedules"), timeout=60)
        week = towline("backfill", "nightly", "2024-03-05", "2024-03-12", "--priority", -10).stdout

        [bad] = until(lambda: jobs("--state", "dead"), timeout=60)
        until(lambda: not jobs("--state", "pending,running"))
        assert bad["args"] == {"path": CUT_SHORT}
        assert [each.name for each in Path("reports").glob("2024-*")] == ["2024-03-04.json"]
        assert "UnicodeDecodeError" in with_the_code("run", "jobs", bad["id"], status=1)
        towline("pause", "files")
        towline("skip", "-", input=towline("jobs", "--state", "dead").stdout)

        until(lambda: len(jobs("--state", "pending", "--task", "parse")) == 3)
        edit("path", "file")
        edit("filelib", "pathlib")
        assert "path" in with_the_code("check", "jobs", status=1)
        edit(
            'def parse(file: str, encoding: str = "utf-8") -> dict[str, int]:\n',
            'def parse(file: str = "", encoding: str = "utf-8", path: str = "") -> dict[str, int]:\n'
            "    file = file or path\n",
        )
        with_the_code("check", "jobs")
        [old] = towline.json("workers")
        manager.send_signal(signal.SIGHUP)
        until(lambda: [each["id"] != old["id"] for each in towline.json("workers")] == [True], timeout=60)
        towline("resume", "files")

        [bad] = until(lambda: jobs("--state", "dead", "--contains", "nantes"), timeout=60)
        fixed = json.dumps({"file": LATIN, "encoding": "latin-1"})
        assert "baguette" in with_the_code("run", "jobs", bad["id"], "--new-args", fixed)
        towline("retry", bad["id"], "--new-args", fixed)
        outputs = towline("wait", "-", "--timeout", 60, input=week).stdout

    days = [f"2024-03-{day:02}" for day in range(4, 11)]
    assert list(map(json.loads, outputs.splitlines())) == [{"day": day, **expected(day)} for day in days]
    assert [json.loads(Path(f"reports/{day}.json").read_text("utf-8")) for day in days] == list(map(expected, days))
    parsed = jobs("--task", "parse")[::-1]
    assert [job["state"] for job in parsed].count("completed") == 20
    # Wednesday's jobs were stored by the old code, and run by the new.
    assert [("path" in job["args"], job["worker"] == old["id"]) for job in parsed] == (
        [(True, True)] * 6 + [(True, False)] * 3 + [(False, False)] * 12
    )
