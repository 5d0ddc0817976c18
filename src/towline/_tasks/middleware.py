"""Code that wraps every attempt of a registry's tasks, and the transactions within it."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from contextlib import nullcontext as nothing
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from towline._common.errors import ConfigError
from towline._common.text import brief
from towline._tasks import hints

if TYPE_CHECKING:
    import typing_extensions

    T_co = typing_extensions.TypeVar("T_co", covariant=True, default=Any)
else:
    T_co = TypeVar("T_co", covariant=True)

V = TypeVar("V")
Around: TypeAlias = Iterator[V] | AsyncIterator[V] | AbstractContextManager[V] | AbstractAsyncContextManager[V]
HookName: TypeAlias = Literal["handler", "prepare", "complete"]


class Middleware(Generic[T_co]):
    """Override any of the three hooks, as a generator that yields once or a method that returns a context manager.

    Handlers read what a hook yielded with `ctx.get(middleware)`. A hook sees the handler's exception but cannot
    suppress it. Plain hooks serve every task, and async hooks only `async def` ones.
    """

    def handler(self, ctx: Any) -> Around[T_co]:
        """Around the whole attempt."""
        return _NOTHING

    def prepare(self, ctx: Any, tx: Any) -> Around[object]:
        """Inside each `ctx.prepare()` transaction."""
        return _NOTHING

    def complete(self, ctx: Any, tx: Any) -> Around[object]:
        """Inside the transaction that completes the step. Overriding it gives every step such a transaction."""
        return _NOTHING


_NOTHING: AbstractContextManager[Any] = nothing()


class Hook(NamedTuple):
    owner: Middleware[Any]
    open: Callable[..., Any]  # gives a context manager, which is an async one if `is_async`
    is_async: bool


def check_middleware(given: object, what: str) -> tuple[Middleware[Any], ...]:
    if not isinstance(given, Iterable):
        raise ConfigError(f"{what} must be a list of Middleware instances, not {brief(given)}")
    middlewares = tuple(given)
    for each in middlewares:
        if not isinstance(each, Middleware):
            hint = f"; write {each.__name__}()" if isinstance(each, type) and issubclass(each, Middleware) else ""
            raise ConfigError(f"{what} takes instances of Middleware subclasses, not {brief(each)}{hint}")
    return middlewares


def hooks(middlewares: Iterable[Middleware[Any]], name: HookName) -> list[Hook]:
    """The hooks of this name that are really overridden, outermost first."""
    inherited = getattr(Middleware, name)
    methods = ((owner, getattr(owner, name)) for owner in middlewares)
    return [_hook(owner, name, each) for owner, each in methods if getattr(each, "__func__", each) is not inherited]


def _hook(owner: Middleware[Any], name: str, method: Callable[..., Any]) -> Hook:
    if inspect.isgeneratorfunction(method):
        return Hook(owner, contextmanager(method), False)
    if inspect.isasyncgenfunction(method):
        return Hook(owner, asynccontextmanager(method), True)
    title = f"{type(owner).__name__}.{name}"
    if not callable(method) or inspect.iscoroutinefunction(method):
        raise ConfigError(f"{title} must be a method that yields once, or that returns a context manager")
    is_async = inspect.isasyncgenfunction(inspect.unwrap(method)) or _promises_async(method)

    def open_checked(*args: object) -> Any:
        made: Any = method(*args)
        if inspect.isgenerator(made):  # a generator behind the user's own decorator
            made = _entered(made)
        elif inspect.isasyncgen(made):
            made = _entered_async(made)
        if hasattr(made, "__aenter__" if is_async else "__enter__"):
            return made
        if hasattr(made, "__aenter__"):
            raise ConfigError(f"{title} returned an async context manager; annotate it -> AbstractAsyncContextManager")
        raise ConfigError(f"{title} must yield once or return a context manager, but it returned {brief(made)}")

    return Hook(owner, open_checked, is_async)


@contextmanager
def _entered(generator: Iterator[V]) -> Iterator[V]:
    return generator


@asynccontextmanager
def _entered_async(generator: AsyncIterator[V]) -> AsyncIterator[V]:
    return generator


def _promises_async(method: Callable[..., Any]) -> bool:
    """Whether a plain method's annotation says that it returns a context manager that is only async."""
    written = hints.signature(method).return_annotation
    annotation = hints.bare(hints.Scope(method, {}).resolve(written))
    if annotation is None:
        return "AsyncContextManager" in str(written)
    kind = hints.class_of(annotation)
    return hasattr(kind, "__aenter__") and not hasattr(kind, "__enter__")
