import functools
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext

import pytest

from towline._common.errors import ConfigError
from towline._tasks.middleware import Middleware, hooks
from towline._tasks.registry import Registry


def passed_on(fn):
    return functools.wraps(fn)(lambda *args: fn(*args))


def plain(self, log):
    try:
        yield "value"
    except KeyError:
        log.append("seen")
        raise


async def awaited(self, log):
    try:
        yield "value"
    except KeyError:
        log.append("seen")
        raise


def returns_plain(self, log):
    return contextmanager(plain)(self, log)


def returns_async(self, log) -> "AbstractAsyncContextManager[str]":
    return asynccontextmanager(awaited)(self, log)


def hook_of(method):
    (hook,) = hooks([type("Tracing", (Middleware,), {"handler": method})()], "handler")
    return hook


@pytest.mark.parametrize(
    ("method", "is_async"),
    [(each, False) for each in (plain, contextmanager(plain), passed_on(plain), returns_plain)]
    + [(each, True) for each in (awaited, asynccontextmanager(awaited), passed_on(awaited), returns_async)]
    + [(passed_on(asynccontextmanager(awaited)), True)],
)
async def test_every_way_to_write_a_hook_gives_a_context_manager(method, is_async):
    hook, log = hook_of(method), []
    assert hook.is_async is is_async
    with pytest.raises(KeyError):
        async with AsyncExitStack() as stack:
            opened = hook.open(log)
            log.append(await stack.enter_async_context(opened) if is_async else stack.enter_context(opened))
            raise KeyError
    assert log == ["value", "seen"]


def test_only_overridden_hooks_are_listed_and_in_order():
    class Audit(Middleware[None]):
        def complete(self, ctx, tx):
            return nullcontext()

    class Inherits(Audit):
        pass

    listed = [Inherits(), Middleware(), Audit()]
    assert [hook.owner for hook in hooks(listed, "complete")] == [listed[0], listed[2]]
    assert hooks(listed, "handler") == hooks(listed, "prepare") == []


def test_a_hook_that_is_no_context_manager_says_so():
    async def never_yields(self, ctx): ...

    with pytest.raises(ConfigError, match=r"Tracing\.handler must be a method that yields"):
        hook_of(never_yields)
    with pytest.raises(ConfigError, match="returned None"):
        hook_of(lambda self, ctx: None).open(None)
    with pytest.raises(ConfigError, match="annotate it"):
        hook_of(lambda self, ctx: AsyncExitStack()).open(None)


def test_a_registry_takes_a_list_of_instances():
    with pytest.raises(ConfigError, match=r"write Middleware\(\)"):
        Registry(middleware=[Middleware])
    with pytest.raises(ConfigError, match="must be a list"):
        Registry(middleware=Middleware())
