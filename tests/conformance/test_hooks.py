"""Middleware, as a worker runs it."""

import contextvars
import threading

import pytest

import towline
from tests.support.steps import Ledger, on_sql, sandbox
from towline import AsyncContext, ConfigError, Context, Middleware, Registry, Retry, Worker

pytestmark = pytest.mark.long

ONCE = Retry(max_attempts=1)


class Trace(Middleware[str]):
    def __init__(self, name, log):
        self.name, self.log = name, log

    def around(self, hook, value=None):
        self.log.append(f"{self.name}.{hook}(")
        try:
            yield value
        except KeyError:
            self.log.append(f"{self.name} saw it")  # and tries to suppress it
        finally:
            self.log.append(f"){self.name}")

    def handler(self, ctx):
        yield from self.around("handler", self.name.upper())

    def prepare(self, ctx, tx):
        yield from self.around("prepare")

    def complete(self, ctx, tx):
        yield from self.around("complete")


def run(url, call, *registries):
    with sandbox(url, *registries) as box:
        ref = box.client.enqueue(call)
        box.drain(raise_errors=False)
        return box.client.get(ref)


@pytest.mark.parametrize("name", ["plain", "awaiting"])
def test_the_first_listed_is_outermost_and_values_reach_the_handler(url, name):
    log = []
    a, b = Trace("a", log), Trace("b", log)
    tasks = Registry(middleware=[a, b])

    @tasks.task
    def plain(ctx: Context):
        with ctx.prepare():
            log.append("read")
        ctx.begin()
        log.append(ctx.get(a) + ctx.get(b))

    @tasks.task
    async def awaiting(ctx: AsyncContext):
        async with ctx.prepare():
            log.append("read")
        await ctx.begin()
        log.append(ctx.get(a) + ctx.get(b))

    assert run(url, towline.call(name), tasks).state == "completed"
    assert " ".join(log) == (
        "a.handler( b.handler( a.prepare( b.prepare( read )b )a a.complete( b.complete( AB )b )a )b )a"
    )


def test_hooks_see_the_exception_but_cannot_suppress_it(url):
    log = []
    tasks = Registry(middleware=[Trace("a", log), Trace("b", log)], retry=ONCE)

    @tasks.task
    def fail(ctx: Context):
        ctx.begin()
        raise KeyError

    assert run(url, fail.bind(), tasks).error.type == "KeyError"
    assert [line for line in log if "saw" in line] == ["b saw it", "a saw it"] * 2


def test_hooks_share_the_handlers_thread_and_context_and_each_task_keeps_its_registrys(url):
    tenant = contextvars.ContextVar("tenant", default=None)

    class Tenant(Middleware[int]):
        def handler(self, ctx):
            tenant.set("acme")
            yield threading.get_ident()

    class Awaiting(Middleware[str]):
        async def handler(self, ctx):
            yield "async"

        async def complete(self, ctx, tx):
            yield "completing"

    scoped, awaiting = Tenant(), Awaiting()
    ours, theirs = Registry(middleware=[scoped]), Registry(middleware=[awaiting])

    @ours.task
    def first(ctx: Context):
        return second.bind([tenant.get(), ctx.get(scoped) == threading.get_ident()])

    @theirs.task
    async def second(ctx: AsyncContext, seen: list):
        with pytest.raises(ConfigError):
            ctx.get(scoped)
        before = ctx.get(awaiting)
        await ctx.begin()
        return [*seen, tenant.get(), before, ctx.get(awaiting)]

    assert run(url, first.bind(), ours, theirs).output == ["acme", True, None, "async", "completing"]


@on_sql
def test_a_complete_hook_commits_with_every_step_and_only_then(url):
    ledger = Ledger(url)

    class Audit(Middleware):
        def handler(self, ctx):
            if ctx.args["how"] == "refused":
                raise PermissionError
            yield
            if ctx.args["how"] == "too late":
                raise OSError

        def complete(self, ctx, tx):
            yield
            ledger.write(tx, ctx.job_id * 10 + ctx.step)
            if ctx.args["how"] == "vetoed":
                raise ValueError

    tasks = Registry(middleware=[Audit()], retry=ONCE)

    @tasks.task
    def step(how: str):
        if how == "fails":
            raise KeyError
        return step.bind("ends") if how == "continues" else None

    with sandbox(url, tasks) as box:
        refs = box.client.enqueue_many(map(step.bind, ["continues", "too late", "fails", "vetoed", "refused"]))
        box.drain(raise_errors=False)
        errors = [job.error and job.error.type for job in box.enqueued()]
    assert errors == [None, None, "KeyError", "ValueError", "PermissionError"]
    assert ledger.entries() == [refs[0].id * 10 + 1, refs[0].id * 10 + 2, refs[1].id * 10 + 1]


def test_start_up_refuses_a_registry_without_the_required_middleware_or_with_a_mismatch():
    class Awaiting(Middleware):
        async def prepare(self, ctx, tx):
            yield

    def start(listed, required):
        tasks = Registry(middleware=listed)
        tasks.task(name="plain")(lambda: None)
        with towline.Client("sqlite:///:memory:") as client:
            Worker(client, tasks, require_middleware=required).run(burst=True)

    a, b, c = (Trace(name, []) for name in "abc")
    start([a, c, b], [a, b])
    for listed in ([a], [b, a], [a, Trace("b", [])]):
        with pytest.raises(ConfigError, match="required middleware"):
            start(listed, [a, b])
    with pytest.raises(ConfigError, match="async hook"):
        start([Awaiting()], [])
