"""Towline installs from a wheel and from a git URL, away from the checkout, and each extra is enough by itself.

Each extra is tried from the wheel on the newest Python, since the other tests run on the oldest. Towline alone is tried
from the wheel and from git on both, and TOWLINE_TEST_MATRIX=full does the same with each extra. uv does most of the
installing, because it takes a second where pip takes ten.
"""

import ctypes.util
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.needs import CACHE, missing, need_binary, need_module
from tests.support.processes import ROOT, Process
from tests.support.sampling import FULL
from tests.support.stores import private_namespace

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"dev"})
OLDEST = int(PROJECT["requires-python"].removeprefix(">=3."))
NEWEST = max(int(each.rpartition(".")[2]) for each in PROJECT["classifiers"] if ":: 3." in each)

INSTALLS = [
    pytest.param(source, minor, extra, id=f"{source}-3.{minor}-{extra}")
    for source, minor, extra in itertools.product(["wheel", "git"], [OLDEST, NEWEST], ["nothing", *EXTRAS])
    if FULL or extra == "nothing" or (source, minor) == ("wheel", NEWEST)
]


def run(*command, **options):
    __tracebackhide__ = True
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"


def uv(*arguments):
    # The system's certificates, as pip uses.
    run(need_module("uv").find_uv_bin(), *arguments, env={**os.environ, "UV_SYSTEM_CERTS": "1"})


def python(minor):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    places = [Path(sys.executable).parent, *CACHE.glob("tools/*/bin"), *pyenv.glob("versions/*/bin")]
    return shutil.which(f"python3.{minor}", path=os.pathsep.join(map(str, places))) or need_binary(f"python3.{minor}")


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A commit of the working tree, so that changes that are not committed yet are tested too."""
    directory = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", directory / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    plain = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    plain["GIT_CONFIG_GLOBAL"] = os.devnull
    for step in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
        run(need_binary("git"), *step.split(), cwd=directory, env=plain)
    return directory


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, which is how that is tested."""
    directory = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", directory, repository)
    [_] = directory.glob("*.tar.gz")
    [wheel] = directory.glob("*-py3-none-any.whl")
    return wheel


def environment(directory, minor, *requirements):
    uv("venv", "--python", python(minor), directory)
    if requirements:
        uv("pip", "install", "--python", directory, *requirements)
    return directory / "bin" / "python"


@pytest.fixture(scope="session")
def bare(wheel, tmp_path_factory):
    return environment(tmp_path_factory.mktemp("bare"), OLDEST, wheel)


@pytest.fixture
def use(request, tmp_path):
    """Runs a function of uses.py under another interpreter. Returns its exit status and output."""

    def use(interpreter, extra, prelude=""):
        home = tmp_path / "application"
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        (home / "uses.py").write_text(prelude + Path(__file__).with_name("uses.py").read_text())
        url, variables = "sqlite:///jobs.db", {"PYTHONPATH": "", "PATH": interpreter.parent}
        with ExitStack() as stack:
            if server := {"postgres": "postgres", "mysql": "mariadb", "redis": "redis"}.get(extra):
                url = stack.enter_context(private_namespace(request.getfixturevalue(f"{server}_url")))
            if extra == "nats":
                variables["NATS_URL"] = request.getfixturevalue("nats_url")
            become = ("-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])", interpreter)
            process = stack.enter_context(Process(*become, "uses.py", extra, url=url, env=variables, cwd=home))
            return process.wait(150), process.output

    return use


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel, repository):
    files = {path.relative_to(repository / "src").as_posix() for path in repository.glob("src/**/*") if path.is_file()}
    assert {Path(each).suffix for each in files} >= {".py", ".typed", ".lua", ".html", ".css", ".js", ".svg"}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files


@pytest.mark.parametrize(("source", "minor", "extra"), INSTALLS)
def test_it_installs_and_works(request, source, minor, extra, repository, use, tmp_path):
    if extra == "postgres" and not ctypes.util.find_library("pq"):
        missing("libpq is not installed")
    place = request.getfixturevalue("wheel").as_uri() if source == "wheel" else f"git+{repository.as_uri()}"
    name = "towline" if extra == "nothing" else f"towline[{extra}]"
    assert use(environment(tmp_path / "environment", minor, f"{name} @ {place}"), extra)[0] == 0


def test_pip_installs_it_too(repository, use, tmp_path):
    interpreter = environment(tmp_path / "environment", OLDEST)
    run(sys.executable, "-m", "pip", "--python", interpreter, "install", "--no-compile", f"git+{repository.as_uri()}")
    assert use(interpreter, "nothing")[0] == 0


PYTEST_PROJECT = """
import sys


def test_the_plugin_has_loaded_nothing_of_the_package(request):
    assert request.config.pluginmanager.has_plugin("towline") and "towline" not in sys.modules


def test_the_fixture_is_there(towline_sandbox):
    assert towline_sandbox.enqueued() == []
"""


def test_pytest_finds_the_plugin(wheel, tmp_path):
    interpreter = environment(tmp_path / "environment", OLDEST, wheel, "pytest")
    (tmp_path / "test_it.py").write_text(PYTEST_PROJECT)
    options = {"cwd": tmp_path, "env": {}}
    run(interpreter, "-m", "pytest", "test_it.py", **options)
    imported_first = "import pytest, towline; raise SystemExit(pytest.main(['-Werror', '-kfixture', 'test_it.py']))"
    run(interpreter, "-Werror", "-c", imported_first, **options)


def advice(status, output):
    """The arguments of the command that a failure recommends."""
    assert status == 1
    return shlex.split(re.findall(r"run `pip install (.+?)`", output)[-1])


def names(requirements):
    return sorted(re.match(r"[\w-]+", each)[0].lower() for each in requirements)


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_names_its_libraries(bare, extra, use):
    """And not Towline, whose name on a package index may be someone else's."""
    status, output = use(bare, extra)
    assert f"towline[{extra}]" in output
    assert names(advice(status, output)) == names(PROJECT["optional-dependencies"][extra])


def test_the_advice_works_for_postgres_on_a_machine_without_libpq(wheel, use, tmp_path):
    hide_libpq = "import ctypes.util; ctypes.util.find_library = lambda name: None\n"
    interpreter = environment(tmp_path / "environment", OLDEST, wheel)
    for complaint in ("towline[postgres]", "cannot find libpq"):
        status, output = use(interpreter, "postgres", hide_libpq)
        assert complaint in output
        uv("pip", "install", "--python", interpreter, *advice(status, output))
    assert use(interpreter, "postgres", hide_libpq)[0] == 0


def test_nothing_sends_users_to_a_package_index_for_towline():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md"), *ROOT.glob("src/**/*.py")]
    by_name = re.compile(r"(pip install|uv add) [^`\n#]*(?<![\w/.-])towline(?![\w/.-]|(\[[^]]*\])? *@)")
    assert [found[0] for page in pages for found in by_name.finditer(page.read_text(encoding="utf-8"))] == []
