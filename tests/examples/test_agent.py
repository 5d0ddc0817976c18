"""The example agent, with its page in Chromium and its model on a real socket."""

import asyncio
import shutil
import threading
from datetime import timedelta

import pytest

import towline
from examples.agent import jobs, local_model
from examples.agent.app import create_app
from tests.support import processes
from tests.support.needs import need_binary, need_module
from tests.support.waiting import until
from tests.web.shop import serving
from towline.testing import Sandbox

FIRST = "I am sorry to hear that. Let me read your order and our returns policy."
ORDER, POLICY = "You bought a kettle for $40 last week.", "We refund broken goods within 30 days."
SECOND = f"{ORDER} {POLICY} So you are owed $40, and I am asking a colleague to approve that."
APPROVED = "It is approved, and the money is on its way to your card."
REFUSED = "I could not get that approved. A colleague will write to you today."

#: A deploy that adds a checkpoint before those that are saved, and one after them.
CHANGES = {
    "    for turn in": '    await ctx.once("audit", audit)\n    for turn in',
    "            return reply.text": '            await ctx.once("bye", bye, ctx)\n            return reply.text',
    "async def speak(": """\
async def audit() -> None:
    logger.warning("audited")


async def bye(ctx: AsyncContext) -> None:
    ctx.emit(words, "Goodbye!")


async def speak(""",
}


class Model:
    """Takes the place of the local model's pause between words."""

    def __init__(self):
        self.replies, self.stall_in = [], None
        self.go_on = threading.Event()

    async def think(self, reply, words_said):
        if not words_said:
            self.replies.append(reply.text)
        if reply.text == self.stall_in and words_said == 4:
            while not self.go_on.is_set():
                await asyncio.sleep(0.01)


@pytest.fixture
def model(monkeypatch):
    model = Model()
    monkeypatch.setattr(local_model, "think", model.think)
    monkeypatch.delenv("MODEL_KEY", raising=False)
    with serving(local_model.app) as address:
        monkeypatch.setenv("MODEL_URL", f"{address}/v1")
        yield model
        model.go_on.set()


def test_the_page_ends_with_the_right_text_after_a_kill_and_a_deploy(model, tmp_path):
    playwright = need_module("playwright.sync_api")
    playwright.expect.set_options(timeout=60_000)
    expect, url, problems = playwright.expect, f"sqlite:///{tmp_path / 'agent.db'}", []
    code = shutil.copytree(processes.ROOT / "examples/agent", tmp_path / "release/agent") / "jobs.py"
    model.stall_in = SECOND

    def worker():
        return processes.worker("agent.jobs", url=url, cwd=tmp_path / "release", env={"PYTHONDONTWRITEBYTECODE": 1})

    with (
        serving(create_app(towline.AsyncClient(url))) as site,
        towline.Client(url) as client,
        playwright.sync_playwright() as driver,
    ):
        page = driver.chromium.launch(executable_path=need_binary("chromium")).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(site)
        answer = page.get_by_role("log")

        with worker() as doomed:
            page.get_by_role("button", name="Ask").click()
            expect(answer).to_have_text(f"{FIRST} You bought a kettle")
            doomed.kill()
        model.go_on.set()

        with worker() as old:
            expect(page.get_by_text("refund $40?")).to_be_visible()
            expect(answer).to_have_text(f"{FIRST} {SECOND}")
            [job] = client.jobs(task=jobs.agent)
            until(lambda: client.get(job).state in ("blocked", "scheduled"))
            old.terminate()
            assert old.wait() == 0

        source = code.read_text()
        for before, after in CHANGES.items():
            assert source.count(before) == 1
            source = source.replace(before, after)
        code.write_text(source)

        with worker() as new:
            page.get_by_role("button", name="Approve").click()
            expect(page.get_by_role("status")).to_have_text("Done.")
            new.wait_for_log("audited")
            assert (new.output.count("audited"), new.output.count("would refund $40")) == (1, 1)

        whole = f"{FIRST}\n\n{SECOND}\n\n{APPROVED}\n\nGoodbye!"
        assert answer.text_content() == whole
        page.reload()
        expect(page.get_by_role("status")).to_have_text("Done.")
        assert answer.text_content() == whole
        assert "job.reaped" in [event.name for event in client.history(job)]
    # Only the reply that the kill cut short was asked for twice.
    assert model.replies == [FIRST, ORDER, POLICY, SECOND, SECOND, APPROVED]
    assert problems == []


def test_with_no_decision_in_two_days_nothing_is_refunded(model):
    with Sandbox(jobs.tasks, replay=True) as box:
        job = box.client.enqueue(jobs.agent.bind("My kettle arrived broken."))
        box.drain()
        box.advance(timedelta(days=2))
        box.drain()
        assert (box.client.wait(job, timeout=0), box.enqueued(jobs.refund)) == (REFUSED, [])
        assert [chunk.value.dollars for chunk in box.client.follow(job, jobs.requests)] == [40]
    assert model.replies == [FIRST, ORDER, POLICY, SECOND, REFUSED]


def test_tools_wait_for_the_token_rate(model):
    with Sandbox(jobs.tasks) as box:
        box.client.override("tool-tokens", 0)
        job = box.client.enqueue(jobs.agent.bind("My kettle arrived broken."))
        box.drain()
        assert model.replies == [FIRST]
        box.client.override("tool-tokens", None)
        box.drain()
        request = next(box.client.follow(job, jobs.requests)).value
        box.client.send(job, jobs.decisions, jobs.Decision(request.call_id, approved=True))
        box.drain()
        assert box.client.wait(job, timeout=0) == APPROVED
