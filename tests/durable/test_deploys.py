"""The code changes while a job is parked."""

from dataclasses import dataclass

import pytest

import towline
from tests.durable.support import function, journal_kinds
from towline import Context, Topic

note = Topic("note", str)


class App:
    """Each deploy is a new registry and a new worker on the same store."""

    def __init__(self, client):
        self.client, self.called = client, []

    def deploy(self, body, child=None, **options):
        tasks = towline.Registry()
        self.child = tasks.task(**{"name": "child", **options})(child or _echo)

        @tasks.task(name="flow")
        def flow(ctx: Context):
            return body(ctx)

        towline.Worker(self.client, tasks).run(burst=True)

    def park(self, body, **options):
        """The job stops at a `ctx.receive(note)`, and is then sent that note."""
        self.job = self.client.enqueue(towline.call("flow"))
        self.deploy(body, **options)
        assert self.client.get(self.job).state == "scheduled"
        self.client.send(self.job, note, "go")

    def once(self, ctx, name):
        return ctx.once(name, lambda: self.called.append(name) or f"{name}{len(self.called)}")

    @property
    def output(self):
        output = self.client.wait(self.job, timeout=0)
        assert journal_kinds(self.client, self.job) == {}
        return output

    @property
    def death(self):
        job = self.client.get(self.job)
        assert (job.state, job.attempt) == ("dead", 1)
        return job.error.message


def _echo(value):
    return value


@pytest.fixture
def app(client):
    return App(client)


def test_calls_are_added_removed_reordered_and_renamed(app):
    app.park(lambda ctx: [*(app.once(ctx, name) for name in ("a", "b", "gone", "a", "old")), ctx.receive(note)])
    app.deploy(lambda ctx: [ctx.receive(note), *(app.once(ctx, name) for name in ("new", "b", "a", "a", "renamed"))])
    assert app.output == ["go", "new6", "b2", "a1", "a4", "renamed7"]


def test_the_wait_itself_is_renamed_and_another_is_put_before_it(app):
    app.park(lambda ctx: ctx.receive(note, name="old"))
    app.deploy(lambda ctx: [ctx.run(app.child.bind(1)), ctx.receive(note, name="new")])
    assert app.output == [1, "go"]


def test_a_job_whose_topic_is_renamed_goes_on_once_it_is_woken(app):
    app.park(lambda ctx: ctx.receive(Topic("old", str)))
    assert app.client.retry(app.job, states="scheduled") == 1
    app.deploy(lambda ctx: ctx.receive(note))
    assert app.output == "go"


def test_a_sleep_that_has_been_passed_stays_so_when_it_is_made_longer(app):
    app.park(lambda ctx: [ctx.sleep(0), ctx.receive(note)])
    app.deploy(lambda ctx: [ctx.sleep(3600), ctx.receive(note)])
    assert app.output == [None, "go"]


def test_a_childs_task_is_renamed_with_an_alias(app):
    def body(ctx):
        return [
            ctx.run(app.child.bind(1)),
            ctx.gather([app.child.bind(2)]),
            ctx.receive(note),
            ctx.run(app.child.bind(3)),
        ]

    app.park(body)
    app.deploy(body, name="renamed", aliases=["child"])
    assert app.output == [1, [2], "go", 3]
    assert [job.task for job in app.client.jobs()] == ["renamed", "child", "child", "flow"]


def test_an_unnamed_child_with_other_arguments_kills_the_job_until_the_code_is_put_right(app):
    def gather(*values, **options):
        return lambda ctx: [ctx.gather(map(app.child.bind, values), **options), ctx.receive(note)]

    app.park(gather(1, {"a": ["x", "y"], "b": 2}))
    app.deploy(gather(1, 5))
    assert "gather 'child' differs" in app.death and "call 2 is now <Call child(value=5)>" in app.death
    app.client.retry(app.job)
    app.deploy(gather(1))
    assert "it had 2 calls, and now has 1" in app.death
    app.client.retry(app.job)
    app.deploy(gather(1, {"b": 2, "a": ["y", "x"]}))  # as a dict or a set may come in another process
    assert app.output == [[1, {"a": ["x", "y"], "b": 2}], "go"]


def test_a_named_child_is_kept_whatever_its_arguments(app):
    app.park(lambda ctx: [ctx.run(app.child.bind(1), name="ask"), ctx.receive(note)])
    app.deploy(lambda ctx: [ctx.run(app.child.bind(2), name="ask"), ctx.receive(note)])
    assert app.output == [1, "go"]


@dataclass
class Old:
    id: int


@dataclass
class Wider:
    id: int
    note: str = "none"


@dataclass
class Other:
    code: str


@pytest.mark.parametrize("kind", ["once", "run", "receive"])
def test_a_results_type_changes(app, kind):
    def version(shape):
        def make() -> shape:
            app.called.append(shape)
            return Old(7)

        def body(ctx):
            first = {
                "once": lambda: ctx.once("make", make),
                "run": lambda: ctx.run(app.child.bind()),
                "receive": lambda: ctx.receive(Topic("made", shape)),
            }[kind]
            if kind == "receive" and shape is Old:
                ctx.client.send(ctx.job_id, "made", make())
            return [repr(first()), ctx.receive(note)]

        return {"body": body, "child": make}

    app.park(**version(Old))
    app.deploy(**version(Other))
    assert "missing required field `code`" in app.death and "it stays saved" in app.death
    assert function(app.client, app.job).checkpoints[0].value == {"id": 7}
    app.client.retry(app.job)
    app.deploy(**version(Wider))
    assert (app.output, app.called) == (["Wider(id=7, note='none')", "go"], [Old])
