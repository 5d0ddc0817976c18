"""A call with its blockers and fallbacks, as a graph.

Many paths can lead to one call, and a chain of calls can be any length. So nothing here recurses, and each call is
visited once however many paths lead to it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from towline._common.errors import InvalidJob
from towline._tasks import codec
from towline._tasks.step import Step

MAX_DEPTH: Final = 50
#: A call with no key is stored once for each path to it. This many of those extra copies are allowed.
MAX_COPIES: Final = 1_000_000


def inner(step: Step, *, fallback: bool = False) -> list[Step]:
    """Its blockers that are calls, and if asked its fallback."""
    return [each for each in (*step.blockers, step.fallback if fallback else None) if isinstance(each, Step)]


def walk(steps: Iterable[Step], *, fallbacks: bool = False) -> Iterator[Step]:
    """These steps and all those inside them, each once and after the ones inside it."""
    seen: set[int] = set()
    stack = [(step, False) for step in steps]
    while stack:
        step, entered = stack.pop()
        if entered:
            yield step
        elif id(step) not in seen:
            seen.add(id(step))
            stack.append((step, True))
            stack += ((each, False) for each in inner(step, fallback=fallbacks))


def check(roots: Sequence[Step], max_payload: int | None = None) -> None:
    """Refuse a graph that is too deep, that would multiply as it is stored, or that has arguments too large."""
    depth: dict[int, int] = {}
    as_tree: dict[int, int] = {}  # the calls in each step's JSON, which is how a fallback is stored
    as_jobs: dict[int, int] = {}  # the calls stored for each step, apart from those of its blockers with keys
    written, stored, outermost = 0, 0, set(map(id, roots))
    for step in walk(roots, fallbacks=True):
        if max_payload and len(step.args) * 4 > max_payload:
            codec.check_size(step.args, max_payload, f"the arguments of {step.task}")
        here, inside = id(step), [id(each) for each in inner(step, fallback=True)]
        depth[here] = max((depth[each] + 1 for each in inside), default=0)
        if depth[here] > MAX_DEPTH:
            raise InvalidJob(
                f"calls are nested more than {MAX_DEPTH} deep; enqueue the inner ones first and wait on their jobs"
            )
        as_tree[here] = 1 + sum(as_tree[each] for each in inside)
        as_jobs[here] = 1 + sum(as_jobs[id(each)] if each.key is None else 1 for each in inner(step))
        as_jobs[here] += as_tree[id(step.fallback)] if step.fallback else 0
        written += len(inside)  # as the user wrote them, before any is copied
        if step.key is not None or here in outermost:
            stored += as_jobs[here] - 1
    if stored - written > MAX_COPIES:
        raise InvalidJob(
            f"this would store over {MAX_COPIES:,} extra copies of calls that are reached by several paths; give "
            "each shared blocker a key or, within a fallback, enqueue it first and wait on its job"
        )


def size(step: Step) -> int:
    """About how many characters its JSON has, in which a call is written once for each path to it."""
    sizes: dict[int, int] = {}
    for each in walk([step], fallbacks=True):
        own = len(each.task) + len(each.args) + len(each.key or "") + len(str(each.meta or "")) + 50
        sizes[id(each)] = own + sum(sizes[id(other)] for other in inner(each, fallback=True))
    return sizes[id(step)]


def equal(first: Step, second: Step) -> bool:
    """The order in which keyword arguments were given does not count."""
    compared: set[tuple[int, int]] = set()
    pairs: list[tuple[int | Step | None, int | Step | None]] = [(first, second)]
    while pairs:
        one, other = pairs.pop()
        if not (isinstance(one, Step) and isinstance(other, Step)):
            if one != other:
                return False
        elif one is not other and (id(one), id(other)) not in compared:
            compared.add((id(one), id(other)))
            if _own_fields(one) != _own_fields(other):
                return False
            pairs += zip((*one.blockers, one.fallback), (*other.blockers, other.fallback), strict=True)
    return True


def with_fallbacks(step: Step) -> list[Step]:
    """The step and its fallbacks in turn, up to one more than can be stored."""
    steps = [step]
    while (fallback := steps[-1].fallback) and len(steps) <= MAX_DEPTH + 1:
        steps.append(fallback)
    return steps


def with_fallback(step: Step, last: Step) -> Step:
    """A copy whose fallbacks end with `last`. A chain that is already too long for `check` grows no longer."""
    for earlier in reversed(with_fallbacks(step)):
        last = replace(earlier, fallback=last)
    return last


def _own_fields(step: Step) -> tuple[object, ...]:
    own = replace(step, args="", blockers=(), fallback=None, aliases=None, own_priority=False)
    return own, len(step.blockers), codec.plain(step.args)
