"""A task's parameters: from a call's arguments to one JSON object, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from inspect import Parameter
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict

from towline._common.errors import ConfigError, InvalidJob, LossyValueWarning, warn
from towline._common.text import suggest
from towline._tasks import codec, decoding, hints, round_trip
from towline._tasks.call import BadArguments

_REST = "**"  # stands for every argument that goes to **kwargs


class Parameters:
    """Checks a call's arguments against a signature as it is bound, and decodes them by annotation as it runs."""

    def __init__(
        self, task: str, parameters: Sequence[Parameter], context: str | None, scope: hints.Scope, strict: bool
    ) -> None:
        """`parameters` leaves out the one that receives the context, whose name is `context`."""
        for each in parameters:
            if each.kind is each.VAR_POSITIONAL:
                raise ConfigError(
                    f"the task {task} takes *{each.name}, but arguments are stored by name; take a list instead"
                )
        self._task = task
        self._scope = scope
        self._context = context
        self._strict = strict
        self._warned: set[str] = set()
        self._decoders: dict[str, decoding.Decoder] = {}
        self.named = {each.name: each for each in parameters if each.kind is not each.VAR_KEYWORD}
        self.rest = next((each for each in parameters if each.kind is each.VAR_KEYWORD), None)
        #: For each parameter, the plain values that `encode` need not read back. Empty until it has a decoder.
        self._shapes: dict[str, codec.Shape] = {name: {} for name in (*self.named, _REST)}
        self.defaults = {name: each.default for name, each in self.named.items() if each.default is not each.empty}
        self.positional_only = tuple(name for name, each in self.named.items() if each.kind is each.POSITIONAL_ONLY)
        self._positional = tuple(name for name, each in self.named.items() if each.kind is not each.KEYWORD_ONLY)
        self._keywords = self.named.keys() - self.positional_only
        self._required = self.named.keys() - self.defaults
        #: The numbers of positional arguments that make a whole call.
        self._complete = {n for n in range(len(self._positional) + 1) if self._required.issubset(self._positional[:n])}
        self._reserved = {*self.positional_only, context}

    def collect(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        """A call's arguments by name."""
        values = dict(zip(self._positional, args))  # noqa: B905 (a keyword would double the cost)
        if kwargs:
            values.update(kwargs)
            if not (self._reserved.isdisjoint(kwargs) if self.rest else self._keywords.issuperset(kwargs)):
                raise self._bad_call(args, kwargs)
        elif len(args) in self._complete:
            return values
        if len(values) != len(args) + len(kwargs) or not values.keys() >= self._required:
            raise self._bad_call(args, kwargs)
        return values

    def _bad_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> BadArguments:
        given = self._positional[: len(args)]
        if len(args) > len(given):
            problem = f"it takes {len(given)} by position, but got {len(args)}"
        elif name := next((name for name in kwargs if name in self.positional_only), None):
            problem = f"{name!r} can only be given by position"
        elif name := next((name for name in kwargs if name in given), None):
            problem = f"{name!r} is given twice"
        else:
            problem = self._mismatch([*given, *kwargs])
        return BadArguments(f"wrong arguments for {self._task}: {problem}{self._context_hint()}")

    def _context_hint(self) -> str:
        first = next(iter(self.named.values()), None)
        if self._context or not first or first.name not in ("ctx", "context") or first.annotation is not first.empty:
            return ""
        return f" (to receive the context, annotate {first.name} as towline.Context or towline.AsyncContext)"

    def _mismatch(self, names: Sequence[str]) -> str:
        """What is missing from these names and what is unknown among them, or "" if they fit."""
        missing = [name for name in self.named if name in self._required and name not in names]
        unknown = [name for name in names if name == self._context or not (self.rest or name in self.named)]
        found = [
            f"{label} {', '.join(map(repr, group))}"
            for label, group in (("missing", missing), ("unknown", unknown))
            if group
        ]
        hint = suggest(unknown[0], self.named.keys() - names) if unknown else ""
        return "; ".join(found) + (hint and f".{hint}")

    def encode(self, values: dict[str, object]) -> str:
        """The JSON object to store. Raises for an argument that a worker could not decode."""
        stored = values
        for name, value in values.items():
            if not codec.fits((value,), self._shapes[name if name in self.named else _REST], 0):
                stored = stored | {name: msgspec.Raw(self._encode_checked(name, value))}
        try:
            return codec.dumps(stored).decode()
        except UnicodeEncodeError:
            return codec.encode(values, f"{self._task}'s args")  # raises, with the path of the string

    def _encode_checked(self, name: str, value: object) -> str:
        text = codec.encode(value, f"{self._task}'s args{codec.path_part(name)}")
        try:
            text, change = round_trip.read_back(value, text, self._decoder(name), name)
        except Exception as error:  # users' validators raise what they like
            raise self._does_not_fit(name, error) from error
        if change:
            self._report(name if name in self.named else _REST, f"in a call of {self._task}, {change}")
        return text

    def _report(self, parameter: str, change: str) -> None:
        if self._strict:
            raise InvalidJob(change)
        if parameter not in self._warned:
            warn(change, LossyValueWarning)
            self._warned.add(parameter)  # not reached under an "error" filter, which should refuse every such call

    def decode(self, text: str) -> dict[str, Any]:
        if decode_all := self._decode_all:
            try:
                values = asdict(decode_all(text))
            except Exception:
                pass  # decoding them one by one gives the better message
            else:
                return {name: each for name, each in values.items() if each is not UNSET} if self.defaults else values
        try:
            pieces = decoding.split_object(text)
        except (ValueError, RecursionError) as error:
            raise InvalidJob(f"the arguments of {self._task} are not a JSON object: {error}") from None
        if problem := self._mismatch([*pieces]):
            raise InvalidJob(f"the arguments do not fit {self._task}: {problem}{self._context_hint()}")
        values = {}
        for name, raw in pieces.items():
            try:
                values[name] = self._decoder(name).decode(raw)
            except Exception as error:  # users' validators raise what they like
                raise self._does_not_fit(name, error) from error
        return values

    def annotations(self) -> dict[str, Any]:
        resolve = self._scope.resolve
        return {name: _optional_if_none(each, resolve(each.annotation) or Any) for name, each in self.named.items()}

    def _does_not_fit(self, name: str, error: Exception) -> InvalidJob:
        reason = str(error).replace("`$", f"`{name}") or type(error).__name__
        return InvalidJob(f"the argument {name!r} does not fit {self._task}: {reason}")

    def _decoder(self, name: str) -> decoding.Decoder:
        key = name if name in self.named else _REST
        if (decoder := self._decoders.get(key)) is None:
            parameter, failures = self.named.get(name) or self.rest, self._scope.failures
            assert parameter
            decoder = decoding.Decoders(self._scope).written_as(
                parameter.annotation, partial(_optional_if_none, parameter)
            )
            if failures == self._scope.failures:  # or else a name was missing, and may be defined later
                self._decoders[key], self._shapes[key] = decoder, decoder.shape
        return decoder

    @cached_property
    def _decode_all(self) -> Callable[[str], Any] | None:
        """Decodes all the arguments in one call, into a struct, if msgspec can."""
        fields = []
        for name, each in self.named.items():
            if (annotation := self._scope.resolve(each.annotation)) is None:
                return None
            fields.append(
                (name, _optional_if_none(each, annotation), UNSET if name in self.defaults else msgspec.NODEFAULT)
            )
        struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        return None if self.rest else decoding.native(struct)


def _optional_if_none(parameter: Parameter, annotation: Any) -> Any:
    """A default of None admits None, whatever the annotation says."""
    return hints.union(annotation, None) if parameter.default is None else annotation
