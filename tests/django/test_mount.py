"""The dashboard inside a Django site: the cases in mounted/, and Chromium under `runserver` and an ASGI server."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

import towline
from tests.django.test_projects import SQLITE, database
from tests.support.needs import need_binary, need_module
from tests.support.network import Port
from tests.support.processes import Process

SITE = Path(__file__).parent / "mounted"

playwright = need_module("playwright.sync_api")
expect = playwright.expect


def python(*arguments, entry):
    env = {"DJANGO_SETTINGS_MODULE": "site_settings", "DATABASE": json.dumps(entry)}
    return Process(*arguments, env=env, cwd=SITE)


@pytest.mark.stores("postgres")  # the browser's tests are on SQLite
def test_the_cases(request, store, tmp_path):
    with python("-m", "django", "test", "--noinput", "site_cases", entry=database(request, store, tmp_path)) as tests:
        assert tests.wait(150) == 0


@pytest.fixture(scope="module")
def entry(tmp_path_factory):
    entry = {"ENGINE": SQLITE, "NAME": str(tmp_path_factory.mktemp("site") / "site.db")}
    with python("staff.py", entry=entry) as process:
        assert process.wait(60) == 0
    return entry


@contextmanager
def serving(entry, command, ready):
    port = Port()
    try:
        with python("-m", *command.split(), port.number, entry=entry) as server:
            server.wait_for_log(ready)
            yield f"http://127.0.0.1:{port.number}"
    finally:
        port.release()


@pytest.fixture(scope="module")
def runserver(entry):
    with serving(entry, "django runserver --noreload", "Quit the server") as site:
        yield site


@pytest.fixture
def queue(entry):
    with towline.Client(f"sqlite:///{entry['NAME']}") as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=need_binary("chromium"))


@contextmanager
def signed_in(browser, address, name):
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(address)
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill("secret")
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(address)
        yield page
    assert problems == []


def cancel_in_the_browser(browser, site, queue):
    with signed_in(browser, f"{site}/admin/towline/jobs?state=pending", "operator") as page:
        job = queue.enqueue(towline.call("greet"))
        page.get_by_label(f"Select job {job.id}", exact=True).check()  # once the page has refreshed itself
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_role("status")).to_have_text("Cancelled 1 job.")
        assert queue.get(job).state == "cancelled"
        page.reload()
        expect(page.get_by_role("status")).to_have_count(0)

        job = queue.enqueue(towline.call("greet"), delay=3600)
        page.goto(f"{site}/admin/towline/jobs/{job.id}")
        page.get_by_role("button", name="Complete…").click()
        for typed, answer in [("not JSON", "#refused"), ("true", "#notice")]:  # the refusal's own form can be sent
            page.get_by_label("Output, as JSON").fill(typed)
            page.get_by_role("button", name="Complete the job").click()
            expect(page.locator(answer)).to_be_visible()
        assert queue.get(job).output is True


def test_with_the_permission_to_act(browser, runserver, queue):
    cancel_in_the_browser(browser, runserver, queue)


def test_with_the_permission_to_look(browser, runserver, queue):
    job = queue.enqueue(towline.call("greet", {"name": "Ada"}))
    with signed_in(browser, f"{runserver}/admin/", "viewer") as page:
        page.get_by_role("link", name="Dashboard").click()
        expect(page.get_by_text("read-only")).to_be_visible()
        page.goto(f"{runserver}/admin/towline/jobs/{job.id}")
        expect(page.locator("main")).to_contain_text("Ada")
        expect(page.get_by_role("button", name=re.compile("Cancel|Delete|Complete"))).to_have_count(0)
        page.get_by_role("link", name="Admin").click()
        page.wait_for_url(f"{runserver}/admin/")


def test_with_neither(browser, runserver):
    with signed_in(browser, f"{runserver}/admin/", "clerk") as page:
        expect(page.get_by_role("link", name="Users")).to_be_visible()
        expect(page.get_by_role("link", name=re.compile("Dashboard|Towline"))).to_have_count(0)
        assert page.goto(f"{runserver}/admin/towline/").status == 403


def test_under_an_asgi_server(browser, entry, queue):
    with serving(entry, "uvicorn --factory django.core.asgi:get_asgi_application --port", "Uvicorn running") as site:
        cancel_in_the_browser(browser, site, queue)
