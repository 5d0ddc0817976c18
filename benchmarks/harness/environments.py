"""One virtual environment per peer, all on the same interpreter, built on first use."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from .workdir import RELEASE, RELEASED_COMMIT, ROOT, WORK, exclusive

PSYCOPG = "psycopg[binary,pool]"
ORMS = ["django", "sqlalchemy"]
# The runner, both versions of Towline and the bare drivers share this one, so they use the very same drivers.
OURS = ["--editable", f"{ROOT}[postgres,sqlite,mysql,redis,web,celery]", "psycopg[binary]", "hiredis", *ORMS]
OURS += ["packaging"]  # kombu imports it for Redis, but does not ask for it
PYTHON_PEERS = {
    "awa": ["awa-pg", "asyncpg"],
    "celery": ["celery[redis]", "hiredis", "packaging"],
    "dbos": ["dbos"],
    "django_tasks": ["django-tasks-db", "django>=6", "PyMySQL"],
    "dramatiq": ["dramatiq[redis]", "hiredis"],
    "huey": ["huey"],
    "oban": ["oban", PSYCOPG, "asyncpg"],
    "pgqueuer": ["pgqueuer", "asyncpg"],
    "procrastinate": ["procrastinate", PSYCOPG, "asyncpg", *ORMS],
    "taskiq": ["taskiq", "taskiq-redis", "hiredis"],
}
NODE_PEERS = {"bullmq": ["bullmq", "ioredis"], "graphile": ["graphile-worker"]}


def home(contestant):
    return WORK / "envs" / (contestant if contestant in PYTHON_PEERS | NODE_PEERS else "towline")


def command(contestant, adapter=None):
    """The command line that runs a contestant's adapter: the one with its name, unless another is given."""
    if contestant in NODE_PEERS:
        return ["node", ROOT / "benchmarks/contestants" / f"{contestant}.cjs"]
    return [home(contestant) / "bin/python", "-m", "benchmarks.contestants", adapter or contestant]


def variables(contestant):
    """Its environment: none of the user's Towline settings, and compiled modules cached as in production."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("TOWLINE_", "PYTHON"))}
    return kept | {
        "PYTHONPATH": f"{RELEASE}/src:{ROOT}" if contestant == "released" else str(ROOT),
        "PYTHONPYCACHEPREFIX": str(WORK / "cache/bytecode"),
        "NODE_PATH": str(home(contestant) / "node_modules"),
    }


def enter():
    """Carry on inside our own environment, building it if need be."""
    if Path(sys.prefix) != home("towline"):
        with exclusive():
            install("towline")
        python = home("towline") / "bin/python"
        inherited = variables("towline") | {"BENCH_PYTHON": interpreter()}
        os.execve(python, [python, "-m", "benchmarks", *sys.argv[1:]], inherited)


@functools.cache
def interpreter():
    """BENCH_PYTHON, or else the newest CPython on PATH or in pyenv."""
    if chosen := os.environ.get("BENCH_PYTHON"):
        return shutil.which(chosen) or sys.exit(f"BENCH_PYTHON is {chosen}, which is not a program.")
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for minor in range(30, 10, -1):
        name = f"python3.{minor}"
        for candidate in filter(None, [shutil.which(name), *sorted(pyenv.glob(f"versions/3.*/bin/{name}"))]):
            found = subprocess.run([candidate, "-c", "import sys; print(sys.executable)"], capture_output=True)
            if found.returncode == 0:  # a pyenv shim exists even for a version that is not selected
                return os.fsdecode(found.stdout.strip())
    sys.exit("The benchmark needs CPython 3.11 or later (3.12 for Oban and Django). Set BENCH_PYTHON to one.")


def install(contestant):
    """Build the contestant's environment, unless it was built from the same recipe."""
    if contestant == "released":
        _extract_release()
    target = home(contestant)
    packages = (PYTHON_PEERS | NODE_PEERS).get(contestant, OURS)
    recipe = json.dumps([interpreter(), packages, _our_requirements() if packages is OURS else None])
    stamp = target / "recipe.json"
    if stamp.exists() and stamp.read_text() == recipe:
        return
    print(f"Installing {target.name}", flush=True)
    shutil.rmtree(target, ignore_errors=True)
    if contestant in NODE_PEERS:
        _run("npm", "install", "--prefix", target, "--cache", WORK / "cache/npm", "--no-audit", "--no-fund", *packages)
    else:
        _uv("venv", "--python", interpreter(), target)
        _uv("pip", "install", "--python", target / "bin/python", "uvloop", *packages)
    stamp.write_text(recipe)


def version(contestant):
    """The installed release of a contestant, or None for the code in this checkout."""
    if contestant in NODE_PEERS:
        manifest = home(contestant) / "node_modules" / NODE_PEERS[contestant][0] / "package.json"
        return json.loads(manifest.read_text())["version"]
    if contestant in PYTHON_PEERS:
        package = PYTHON_PEERS[contestant][0].partition("[")[0].replace("-", "_")
        record = next(home(contestant).glob(f"lib/*/site-packages/{package}-*.dist-info"))
        return record.stem.partition("-")[2]
    return RELEASED_COMMIT[:7] if contestant == "released" else None


def _extract_release():
    if RELEASE.exists():
        return
    scratch = RELEASE.with_suffix(".partial")
    scratch.mkdir(parents=True, exist_ok=True)
    _run("git", "-C", ROOT, "archive", "--output", scratch / "src.tar", RELEASED_COMMIT, "src")
    _run("tar", "-xf", scratch / "src.tar", "-C", scratch)
    scratch.rename(RELEASE)


def _our_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {name: needs for name, needs in project["optional-dependencies"].items() if name != "dev"}
    return [project["dependencies"], extras, project["scripts"]]


def _uv(*arguments):
    uv = WORK / "tools/bin/uv"
    if not uv.exists():
        _run(interpreter(), "-m", "venv", WORK / "tools")
        _run(WORK / "tools/bin/pip", "install", "uv")
    _run(uv, "--cache-dir", WORK / "cache/uv", "--no-python-downloads", *arguments)


def _run(program, *arguments):
    if not shutil.which(program):
        sys.exit(f"{program} is not installed. Install it, or leave out the cases that need it with --skip.")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, cwd=WORK)
    if done.returncode:
        sys.exit(f"{done.stderr}\n{Path(program).name} failed. Fix that, or leave the contestant out with --skip.")
