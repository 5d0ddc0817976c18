"""The tasks that one worker can run, with every setting resolved and checked before it starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from towline._common.errors import ConfigError
from towline._jobs.policy import Policy
from towline._ops.fleet import Definition
from towline._tasks.flow import Flow, Limit, Rate
from towline._tasks.middleware import Hook, Middleware, hooks
from towline._tasks.registry import Registry
from towline._tasks.schedule import Schedule
from towline._tasks.settings import Settings
from towline._tasks.task import Task
from towline._worker import ambient


@dataclass(frozen=True, slots=True)
class Handler:
    task: Task[..., Any]
    settings: Settings
    flow: Flow | None
    around: Sequence[Hook]
    on_prepare: Sequence[Hook]
    on_complete: Sequence[Hook]
    #: Whether the task or any hook takes `ctx`.
    needs_context: bool
    #: Whether any middleware runs after the task has returned.
    has_middleware: bool
    policy: Policy = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "policy", Policy.of(self.settings))

    @property
    def definition(self) -> Definition:
        return Definition.of(self.task.name, self.settings)


def handlers(
    registries: Sequence[Registry], defaults: Mapping[str, Any], required: Sequence[Middleware[Any]]
) -> dict[str, Handler]:
    """By every name that a job may have, aliases included."""
    table: dict[str, Handler] = {}
    for registry in registries:
        outermost = [each for each in ambient.middleware if not any(each is own for own in registry._middleware)]
        middleware = [*outermost, *registry._middleware]
        _check_required(registry, middleware, required)
        around, on_prepare, on_complete = (hooks(middleware, name) for name in ("handler", "prepare", "complete"))
        for task in registry._tasks:
            if not task._is_async and (
                hook := next((h for h in (*around, *on_prepare, *on_complete) if h.is_async), None)
            ):
                raise ConfigError(
                    f"{type(hook.owner).__name__} has an async hook, which cannot serve the plain task {task.name}; "
                    "make the hook plain, or the task async"
                )
            outer = [*ambient.around[task._is_async], *around]
            needs_context = bool(task._takes_context or outer or on_complete)
            settings, flow = task._settings(defaults), task._flow(defaults)
            handler = Handler(
                task, settings, flow, outer, on_prepare, on_complete, needs_context, bool(around or on_complete)
            )
            for name in (task.name, *task._aliases):
                if name in table:
                    raise ConfigError(
                        f"two tasks are named {name}: {_where(table[name].task)} and {_where(task)}; "
                        "give their registries names, or one task name=..."
                    )
                table[name] = handler
    _check_groups(table)
    return table


def schedules(registries: Sequence[Registry]) -> list[Schedule]:
    found: dict[str, Schedule] = {}
    for registry in registries:
        names = [task.name for task in registry._tasks]
        for schedule in registry._schedules:
            if schedule.name in found:
                raise ConfigError(f"two schedules are named {schedule.name}; give one of them name=...")
            own = [schedule.step.task] if schedule.step.task in names else []
            found[schedule.name] = replace(schedule, beside=tuple(dict.fromkeys((*own, *names[:3], *names[-3:]))))
    return list(found.values())


def _where(task: Task[..., Any]) -> str:
    return f"{task.__module__}.{task.__qualname__}"


def _check_required(
    registry: Registry, middleware: Sequence[Middleware[Any]], required: Sequence[Middleware[Any]]
) -> None:
    rest = iter(middleware)
    if not all(any(each is wanted for each in rest) for wanted in required):
        raise ConfigError(
            f"the registry {registry.name or '(unnamed)'} must list this worker's required middleware, the same "
            f"instances in this order: {', '.join(type(each).__name__ for each in required)}"
        )


def _check_groups(table: Mapping[str, Handler]) -> None:
    groups: dict[tuple[type, str], tuple[Limit | Rate, str]] = {}
    for name, handler in table.items():
        for rule in handler.flow.rules.values() if handler.flow else ():
            if rule.group:
                first, owner = groups.setdefault((type(rule), rule.group), (rule, name))
                if first != rule:
                    raise ConfigError(
                        f"the group {rule.group} has two definitions: {first!r} on {owner} and {rule!r} on {name}; "
                        "define it once and share it"
                    )
