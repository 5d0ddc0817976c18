"""The dashboard in Chromium."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount

import towline
from tests.support import processes, released
from tests.support.needs import need_binary, need_module
from tests.support.waiting import until
from tests.web import shop
from towline._ops import search, views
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
def page(request, browser, site):
    """Signed in. A script's error, a breach of the content security policy or an alert fails the test."""
    problems = []
    with browser.new_context(**getattr(request, "param", {})) as context:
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


def test_a_search_goes_on_by_itself_to_the_oldest_job(page, site, local, monkeypatch):
    monkeypatch.setattr(search, "SCAN_JOBS", 200)
    monkeypatch.setattr(views, "SIFTED", 200)
    order = shop.echo.bind({"order_id": 4711, "customer": "Zoë Müller"})
    jobs = local.enqueue_many([order, *[shop.echo.bind(4711)] * 250] * 3)
    page.goto(f"{site}/jobs?search=absent")
    expect(page.get_by_text("No jobs match")).to_be_visible()
    page.get_by_label("Search").fill('customer="ZOË MÜLLER" ')
    page.keyboard.press("Enter")
    expect(page.locator("tbody .id")).to_have_text([f"#{job.id}" for job in jobs[-251::-251]])
    expect(page.locator(".pager")).to_be_empty()
    expect(page.locator(".empty")).to_be_hidden()
    page.get_by_label("Search").fill(f"#{jobs[0].id}")
    page.keyboard.press("Enter")
    page.wait_for_url(f"{site}/jobs/{jobs[0].id}")


def test_on_a_phone_the_filters_hold_still_under_the_finger(page):
    page.set_viewport_size({"width": 360, "height": 700})
    button = page.get_by_role("button", name="Filter", exact=True)
    place = button.bounding_box()
    page.get_by_label("Search").click()
    assert button.bounding_box() == place
    page.get_by_role("button", name="More filters").click()
    place = button.bounding_box()
    page.get_by_label("Queue").click()
    page.get_by_role("heading", name="Jobs", exact=True).click()
    assert button.bounding_box() == place


#: The texts whose contrast with what is behind them is below WCAG's 4.5. The canvas blends the layers.
FAINT_TEXTS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colour) => {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => {
    if (node.parentElement) behind(node.parentElement);
    return light(getComputedStyle(node).backgroundColor);
  };
  return [...document.querySelectorAll("body *")].filter((node) => {
    const ratio = behind(node) / light(getComputedStyle(node).color);
    const words = [...node.childNodes].some((child) => child.nodeValue?.trim());
    return words && node.checkVisibility() && Math.max(ratio, 1 / ratio) < 4.5;
  }).map((node) => node.outerHTML);
}"""


def test_all_text_has_enough_contrast(page, site, local):
    done, dead, flaky = local.enqueue_many([shop.echo.bind(1), shop.fail.bind(), shop.flaky.bind()])
    run(local)
    blocked, later = local.enqueue_many([shop.echo.bind(1).after(dead), shop.echo.bind(1).using(delay=60)])
    local.cancel(cancelled := local.enqueue(shop.echo.bind(1)))
    for path in [
        "/",
        "/jobs",
        "/queues",
        *(f"/jobs/{job.id}" for job in (done, dead, flaky, blocked, later, cancelled)),
    ]:
        page.goto(site + path)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(FAINT_TEXTS) == [], (path, scheme)


@pytest.mark.parametrize("page", [{"timezone_id": "Asia/Tokyo"}], indirect=True)
def test_times_can_be_in_the_viewers_zone(page, site, local):
    job = local.enqueue(shop.echo.bind(1), run_at=datetime(2999, 1, 1, 20, tzinfo=UTC))
    page.goto(f"{site}/jobs/{job.id}")
    expect(page.locator("aside")).to_contain_text("2999-01-01 20:00:00 UTC")
    page.get_by_role("button", name="UTC").click()
    expect(page.locator("aside")).to_contain_text("2999-01-02 05:00:00 JST")
    page.goto(f"{site}/jobs")
    page.get_by_label("Since (Asia/Tokyo)").fill("2020-01-02T05:00")
    page.get_by_role("button", name="Filter", exact=True).click()
    page.wait_for_url(f"{site}/jobs?since=2020-01-01T20%3A00%3A00.000Z")
    expect(page.get_by_label("Since")).to_have_value("2020-01-02T05:00")


def test_two_dashboards_on_one_host_keep_their_own_sign_ins(page, site, local):
    with shop.serving(Starlette(routes=[Mount("/ops", create_app(local, token=shop.TOKEN[::-1]))])) as other:
        page.goto(f"{other}/ops/queues")
        page.get_by_label("Token").fill(shop.TOKEN[::-1])
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url(f"{other}/ops/sign-in?back=%2Fqueues")
    page.goto(f"{site}/jobs")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_a_function_is_watched_and_approved(page, site, local):
    tasks, words, approval = towline.Registry(), towline.Topic("words", str), towline.Topic("approval", bool)
    seen = threading.Event()

    @tasks.task
    def review(ctx: towline.Context):
        ctx.emit(words, "Looks ")
        seen.wait(60)
        ctx.emit(words, shop.MARKUP)
        ctx.once(shop.MARKUP, str, shop.MARKUP + "w" * 300)
        return ctx.receive(approval)

    job = local.enqueue(review.bind())
    page.set_viewport_size({"width": 360, "height": 700})
    with towline.Worker(local, tasks):
        page.goto(f"{site}/jobs/{job.id}")
        expect(page.locator(".prose")).to_have_text("Looks")
        seen.set()
        expect(page.locator(".prose")).to_have_text(f"Looks {shop.MARKUP}")
        expect(page.get_by_label("Topic")).to_have_value("approval")
        expect(page.locator(".timeline")).to_contain_text(f"Saved {shop.MARKUP}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_label("Value, as JSON").fill("true")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("status")).to_have_text("Sent a message on approval.")
        assert local.wait(job, timeout=60) is True


def test_no_slip_of_the_hand_runs_an_approvals_deadline(page, site, local):
    tasks, broken = towline.Registry(retry=towline.Retry(max_attempts=1)), [True]

    @tasks.task
    def approval() -> bool:
        return False

    @tasks.task
    def ask():
        assert not broken
        return approval.bind().using(delay=3600)

    def slowly(route):
        response = route.fetch(max_redirects=0)
        until(lambda: local.get(job).step == 2)  # the latency is just long enough for the job to move on
        route.fulfill(response=response)

    job = local.enqueue(ask.bind())
    with towline.Worker(local, tasks):
        until(lambda: local.get(job).state == "dead")
        broken.clear()
        page.goto(f"{site}/jobs/{job.id}")
        page.route("**/jobs/retry", slowly)
        page.get_by_role("button", name="Retry now").dblclick(delay=50)
        expect(page.get_by_role("status")).to_have_text("Retried 1 job.")

        page.get_by_role("button", name="Run now…").click()
        expect(page.get_by_text("what happens when nobody answers")).to_be_visible()
        page.goto(f"{site}/jobs")
        posts = []
        page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
        page.get_by_label(f"Select job {job.id}").check()
        page.keyboard.press("Enter")

        page.goto(f"{site}/jobs/{job.id}")
        page.get_by_role("button", name="Complete…").click()
        page.get_by_label("Output, as JSON").fill('"yes"')
        page.get_by_role("button", name="Complete the job").click()
        expect(page.locator("#refused")).to_contain_text('The output must be bool, not "yes".')
        expect(page).to_have_url(f"{site}/jobs/{job.id}")
        expect(page.get_by_label("Output, as JSON")).to_have_value('"yes"')
        page.get_by_label("Output, as JSON").fill("true")
        page.get_by_role("button", name="Complete the job").click()
        expect(page.get_by_role("status")).to_have_text(f"Completed job {job.id}.")
    assert local.get(job).output is True and posts == [f"{site}/jobs/complete"] * 2


OLD_CODE = """
import asyncio, towline
tasks = towline.Registry()

@tasks.task(lease=1, limit=towline.Limit(1))
async def hang():
    await asyncio.Event().wait()
"""


def test_workers_of_two_versions_that_are_killed_and_drain(page, site, local, tmp_path):
    try:
        release = released.environment(released.checkout(), tmp_path)
    except released.NoHistory as error:
        pytest.skip(str(error))
    (tmp_path / "old_code.py").write_text(OLD_CODE)
    first = local.enqueue(towline.call("hang"))
    url, main = f"sqlite:///{tmp_path / 'local.db'}", page.locator("main")
    with processes.worker("old_code", "--id", "old", url=url, env=release, cwd=tmp_path) as old:
        until(lambda: local.get(first).state == "running", 60)
        with processes.worker("tests.web.hanging", "--id", "new", "--shutdown-timeout", 600, url=url) as new:
            second = local.enqueue(towline.call("hang"))
            until(lambda: local.get(second).worker == "new", 60)
            page.goto(f"{site}/limits")
            expect(main).to_contain_text("On 1 older worker: 1 at a time")
            new.terminate()
            page.goto(f"{site}/workers")
            expect(page.locator("[data-id=old]")).to_contain_text("older release")
            expect(page.locator("[data-id=new]")).to_contain_text("draining")
            expect(page.locator("[data-id=new]").get_by_role("link", name=f"#{second.id} hang")).to_be_visible()
            new.kill()
        expect(page.locator("[data-id=new]")).to_contain_text("lost")
        page.goto(f"{site}/limits")
        expect(main).to_contain_text("1 at a time")
        expect(main).not_to_contain_text("2 at a time")
        old.kill()
    page.goto(site)
    page.get_by_role("link", name="went silent").click()
    expect(page.locator("[data-id=old]")).to_contain_text(f"#{first.id} hang")
