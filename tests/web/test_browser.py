"""The dashboard in Chromium."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount

import towline
from tests.support.needs import need_binary, need_module
from tests.web import shop
from towline.web import create_app

playwright = need_module("playwright.sync_api")
expect = playwright.expect


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=need_binary("chromium"))


@pytest.fixture
def site(local):
    with shop.serving(Starlette(routes=[Mount("/ops", create_app(local, token=shop.TOKEN))])) as address:
        yield f"{address}/ops"


@pytest.fixture
def page(browser, site):
    """Signed in. A script's error, a breach of the content security policy or an alert fails the test."""
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("dialog", lambda dialog: (dialog.type == "confirm" or problems.append(dialog), dialog.accept()))
        page.goto(f"{site}/jobs")
        page.get_by_label("Token").fill(shop.TOKEN)
        page.keyboard.press("Enter")
        page.wait_for_url(f"{site}/jobs")
        yield page
    assert problems == []


def run(client):
    with ThreadPoolExecutor() as thread:  # Playwright has an event loop on this one
        thread.submit(shop.run, client).result()


def test_from_the_alert_to_the_cure(page, site, local):
    jobs = local.enqueue_many([shop.fail.bind()] * 3)
    run(local)
    page.goto(site)
    page.get_by_role("link", name="3 dead jobs: fail.").click()
    page.get_by_label("Spread over").select_option("300")
    page.get_by_role("button", name="Retry all").click()
    expect(page.get_by_role("status")).to_have_text("Retried 3 jobs of fail, spread over 5 min.")
    assert [local.get(job).state for job in jobs] == ["pending", "scheduled", "scheduled"]

    page.goto(f"{site}/jobs/{jobs[1].id}")
    page.get_by_role("button", name="Complete…").click()
    page.get_by_label("Output, as JSON").fill('{"by": "hand"}')
    page.get_by_role("button", name="Complete the job").click()
    expect(page.locator(".why")).to_contain_text("It completed")
    assert local.get(jobs[1]).output == {"by": "hand"}

    page.goto(f"{site}/queues")
    page.get_by_role("button", name="Pause", exact=True).click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert local.stats().paused == ("default",)


def test_it_stays_fresh_without_losing_what_was_typed_and_says_when_it_cannot(page, local):
    page.get_by_label("Task").fill("half typ")
    local.enqueue(shop.echo.bind("new"))
    expect(page.locator("tbody")).to_contain_text('value="new"')
    expect(page.get_by_label("Task")).to_have_value("half typ")
    expect(page.get_by_label("Task")).to_be_focused()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")


def test_by_keyboard_alone(page, site, local):
    wanted, other = local.enqueue_many([shop.echo.bind("needle"), shop.echo.bind("hay")])
    page.keyboard.press("5")
    page.wait_for_url(f"{site}/workers")
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.type("needle\n")
    page.wait_for_url(f"{site}/jobs?search=needle")
    page.keyboard.type("jx")
    page.get_by_role("button", name="Cancel").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Cancelled 1 job.")
    assert (local.get(wanted).state, local.get(other).state) == ("cancelled", "pending")

    page.wait_for_load_state()
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.type("tj\n")
    page.wait_for_url(f"{site}/jobs/{wanted.id}")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_markup_stays_text_and_every_page_fits_a_phone(page, site, local):
    name, text = shop.MARKUP, shop.MARKUP + shop.CONTROLS + "w" * 300
    options = {"queue": name, "key": text, "meta": {text: text}}
    done, dead = (local.enqueue(call, **options) for call in (shop.echo.bind({text: text}), shop.fail.bind(text, name)))
    blocked = local.enqueue(towline.call(name).after(dead, towline.call(name, delay=math.inf)))
    run(local)
    tasks = towline.Registry()
    tasks.task(name=name, limit=towline.Limit(1, group=name))(lambda: None)
    tasks.every(3600, towline.call(name), name=name)
    page.set_viewport_size({"width": 360, "height": 700})
    jobs = [f"/jobs/{job.id}" for job in (done, dead, blocked)]
    with towline.Worker(local, tasks, id=name):
        for path in ["/", "/jobs", *jobs, "/failures", "/queues", "/workers", "/limits", "/schedules"]:
            page.goto(site + path)
            expect(page.locator("main")).to_contain_text(name)
            assert page.locator("main img, main script").count() == 0
            assert not set("\x1b\u202e") & set(page.content())
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_another_site_cannot_use_a_signed_in_browser(page, site, local):
    job = local.enqueue(shop.echo.bind(1))
    form = f'<form method="post" action="{site}/jobs/delete"><button name="id" value="{job.id}">Win</button></form>'
    # Another port of the same host gets the cookie sent, which makes it the hardest case.
    with shop.serving(Starlette(routes=[Mount("/", HTMLResponse(form))])) as elsewhere:
        page.goto(elsewhere)
        with page.expect_response(f"{site}/jobs/delete") as answer:
            page.get_by_role("button").click()
    assert answer.value.status == 403 and local.get(job).state == "pending"
