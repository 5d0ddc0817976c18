"""What type checkers know about `@tasks.task` and `@tasks.batch`. Nothing here runs."""

# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeAlias, TypeVar, Unpack, overload

from towline._common import clock
from towline._tasks.call import Call
from towline._tasks.settings import TaskOptions
from towline._tasks.task import ContextBase, Task

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
C = TypeVar("C", bound=ContextBase)
V = TypeVar("V", bound="_NotCall | None")
Item = TypeVar("Item")
T_co = TypeVar("T_co", covariant=True)

Async: TypeAlias = Coroutine[Any, Any, R]
Results: TypeAlias = Sequence[R | Exception] | None


class TaskKeywords(TaskOptions, total=False):
    name: str
    aliases: Sequence[str]


class BatchKeywords(TaskKeywords, total=False):
    size: int
    wait: clock.Duration
    per: str | None


class TaskOf(Task[P, R], Generic[P, R, Q, T_co]):
    """A task that is bound with `P` and ends in `R`, and whose plain function takes `Q` and returns `T_co`."""

    if TYPE_CHECKING:

        def __call__(self, /, *args: Q.args, **kwargs: Q.kwargs) -> T_co: ...


class _NotCall(Protocol):
    """Everything but a Call, which hides this method from type checkers."""

    def __sizeof__(self) -> int: ...


class _Unrelated:
    """Only a parameter that takes anything takes one of these."""


class TaskDecorator(Protocol):
    """The first overload that fits wins.

    mypy will not choose between them for a function whose signature mentions Any, and leaves that task unchecked.
    """

    # A first parameter that takes anything would take a context too, but is given none. That task goes unchecked.
    @overload
    def __call__(
        self, fn: Callable[Concatenate[_Unrelated, ...], R], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[..., Any, ..., R]: ...

    # async def, with a context
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], Async[Call[R]]], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, R, Concatenate[C, P], Async[Call[R]]]: ...
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], Async[V]], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, V, Concatenate[C, P], Async[V]]: ...
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], Async[V | Call[R]]], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, V | R, Concatenate[C, P], Async[V | Call[R]]]: ...

    # def, with a context
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], Call[R]], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, R, Concatenate[C, P], Call[R]]: ...
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], V], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, V, Concatenate[C, P], V]: ...
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], V | Call[R]], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, V | R, Concatenate[C, P], V | Call[R]]: ...

    # async def, without a context
    @overload
    def __call__(
        self, fn: Callable[P, Async[Call[R]]], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, R, P, Async[Call[R]]]: ...
    @overload
    def __call__(self, fn: Callable[P, Async[V]], /, **options: Unpack[TaskKeywords]) -> TaskOf[P, V, P, Async[V]]: ...
    @overload
    def __call__(
        self, fn: Callable[P, Async[V | Call[R]]], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, V | R, P, Async[V | Call[R]]]: ...

    # def, without a context
    @overload
    def __call__(self, fn: Callable[P, Call[R]], /, **options: Unpack[TaskKeywords]) -> TaskOf[P, R, P, Call[R]]: ...
    @overload
    def __call__(self, fn: Callable[P, V], /, **options: Unpack[TaskKeywords]) -> TaskOf[P, V, P, V]: ...
    @overload
    def __call__(
        self, fn: Callable[P, V | Call[R]], /, **options: Unpack[TaskKeywords]
    ) -> TaskOf[P, V | R, P, V | Call[R]]: ...

    # options alone
    @overload
    def __call__(self, /, **options: Unpack[TaskKeywords]) -> TaskDecorator: ...


class BatchDecorator(Protocol):
    """As `TaskDecorator`. A job ends with one of the handler's results, which is never an exception."""

    # async def, with a context
    @overload
    def __call__(
        self, fn: Callable[[C, list[Item]], Async[None]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], None, [C, list[Item]], Async[None]]: ...
    @overload
    def __call__(
        self, fn: Callable[[C, list[Item]], Async[Results[Call[R]]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], R, [C, list[Item]], Async[Results[Call[R]]]]: ...
    @overload
    def __call__(
        self, fn: Callable[[C, list[Item]], Async[Results[V]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], V, [C, list[Item]], Async[Results[V]]]: ...
    @overload
    def __call__(
        self, fn: Callable[[C, list[Item]], Async[Results[V | Call[R]]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], V | R, [C, list[Item]], Async[Results[V | Call[R]]]]: ...

    # async def, without a context
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], Async[None]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], None, [list[Item]], Async[None]]: ...
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], Async[Results[Call[R]]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], R, [list[Item]], Async[Results[Call[R]]]]: ...
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], Async[Results[V]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], V, [list[Item]], Async[Results[V]]]: ...
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], Async[Results[V | Call[R]]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], V | R, [list[Item]], Async[Results[V | Call[R]]]]: ...

    # def, with a context
    @overload
    def __call__(
        self, fn: Callable[[C, list[Item]], None], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], None, [C, list[Item]], None]: ...
    @overload
    def __call__(
        self, fn: Callable[[C, list[Item]], Results[Call[R]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], R, [C, list[Item]], Results[Call[R]]]: ...
    @overload
    def __call__(
        self, fn: Callable[[C, list[Item]], Results[V]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], V, [C, list[Item]], Results[V]]: ...
    @overload
    def __call__(
        self, fn: Callable[[C, list[Item]], Results[V | Call[R]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], V | R, [C, list[Item]], Results[V | Call[R]]]: ...

    # def, without a context
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], None], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], None, [list[Item]], None]: ...
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], Results[Call[R]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], R, [list[Item]], Results[Call[R]]]: ...
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], Results[V]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], V, [list[Item]], Results[V]]: ...
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], Results[V | Call[R]]], /, **options: Unpack[BatchKeywords]
    ) -> TaskOf[[Item], V | R, [list[Item]], Results[V | Call[R]]]: ...

    # options alone
    @overload
    def __call__(self, /, **options: Unpack[BatchKeywords]) -> BatchDecorator: ...
