"""What mypy and pyright infer, and what they reject, in the users' code under samples/."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.py"))


def run(*command, cwd):
    done = subprocess.run([sys.executable, "-m", *command, *SAMPLES], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def mypy(tmp_path):
    output = run("mypy", "--strict", "--follow-imports=silent", "--output=json", cwd=tmp_path)
    found = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return {(Path(each["file"]).name, each["line"]): each["message"] for each in found if each["severity"] == "error"}


def pyright(tmp_path):
    output = run("pyright", "--outputjson", "--pythonpath", sys.executable, cwd=SAMPLES[0].parent)
    found = json.loads(output[output.index("{") :])["generalDiagnostics"]
    return {(Path(each["file"]).name, each["range"]["start"]["line"] + 1): each["message"] for each in found}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_objects_to_the_marked_lines_and_no_others(checker, tmp_path):
    marked = {
        (path.name, number): line
        for path in SAMPLES
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if line.endswith("# rejected")
    }
    objections = checker(tmp_path)
    assert {place: message for place, message in objections.items() if place not in marked} == {}
    assert {place: line for place, line in marked.items() if place not in objections} == {}
