"""The type of what a function returns, for the results that `ctx.once` saves."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Any, Final, cast, get_args

from towline._common.errors import InvalidJob
from towline._tasks import codec, hints, round_trip, wrappers
from towline._tasks.value_type import ValueType

_KNOWN: Final[weakref.WeakKeyDictionary[Any, Returns]] = weakref.WeakKeyDictionary()
#: The functions that have been warned about, by name: a lambda is a new object in every run.
_WARNED: Final[set[str]] = set()


class Returns:
    def __init__(self, fn: Callable[..., Any]) -> None:
        described = fn if hasattr(fn, "__qualname__") else type(fn).__call__
        #: Where the function is, as `module:name`.
        self.source = f"{getattr(described, '__module__', '')}:{described.__qualname__}"
        written: object = Any
        scope = hints.Scope(described, {})
        if isinstance(fn, type):
            written = fn
        elif made := _made_by(fn):
            written = made
        else:
            with suppress(ValueError, TypeError):  # some built-in functions have no signature
                written = hints.signature(fn).return_annotation
            if hints.class_of(found := scope.resolve(written)) in (abc.Awaitable, abc.Coroutine):
                written = (Any, *get_args(found))[-1]
        self._type = ValueType(written, scope)

    @classmethod
    def of(cls, fn: Any) -> Returns:
        while isinstance(fn, partial) or inspect.ismethod(fn):
            fn = fn.func if isinstance(fn, partial) else fn.__func__
        fn = wrappers.described_by(fn)
        # A lambda is a new object in every run, but has nothing to tell it from the last.
        key = fn.__code__ if getattr(fn, "__name__", "") == "<lambda>" and not hasattr(fn, "__wrapped__") else fn
        try:
            return _KNOWN[key]
        except KeyError:
            made = cls(fn)
            # The scope of a local function may hold a frame that holds the function, and then neither is ever freed.
            if key is not fn or "<locals>" not in made.source:
                _KNOWN[key] = made
            return made
        except TypeError:  # it cannot be hashed, or weakly referred to
            return cls(fn)

    @classmethod
    def at(cls, source: str) -> Returns | None:
        """That of the function with this `source`, if its module has been imported and it can be found there."""
        module, _, name = source.partition(":")
        found: Any = sys.modules.get(module)
        for part in name.split("."):
            found = getattr(found, part, None)
        return cls.of(found) if callable(found) else None

    def encode(self, value: object, what: str) -> str:
        """The call's effects have happened, so it refuses only a value that has no JSON at all."""
        try:
            text, change = self._type.encode(value, what)
        except InvalidJob:
            return codec.encode(value, what)
        if change and self.source not in _WARNED:
            _WARNED.add(self.source)
            round_trip.warn_without_failing(f"in {what}, {change}")
        return text

    def decode(self, text: str, what: str) -> Any:
        return self._type.decode(text, what)


def _made_by(fn: object) -> type | None:
    """The standard library's ids and times are what `ctx.once` is often given, and have no annotations at run time."""
    name, owner = getattr(fn, "__name__", None), getattr(fn, "__self__", None)
    if name in ("now", "utcnow", "today") and (owner is datetime or owner is date):
        return owner
    if getattr(fn, "__module__", None) == "uuid" and str(name).startswith("uuid"):
        return cast(type, sys.modules["uuid"].UUID)
    return None
